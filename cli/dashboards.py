"""`tapewatch dashboards`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer


def dashboards(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the files go.")],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a threshold. Repeatable.")
    ] = None,
) -> None:
    """Write the Grafana dashboards, the Prometheus rules and the runbook.

    The alerts link to the runbook in DIR, unless you give --set runbook=URL. A configuration for Prometheus,
    Grafana and Compose is written too, where DIR does not already have one.
    """
    from ..grafana.folder import RUNBOOK, SETUP, files_for_users, shipped, write
    from ..grafana.thresholds import Thresholds
    from .terminal import fail, say

    try:
        limits = replace(Thresholds(), runbook=(folder.absolute() / RUNBOOK).as_uri()).changed(settings or [])
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--set") from None
    try:
        kept = [path for path in SETUP if (folder / path).exists()]
        texts = {**files_for_users(limits), **shipped(path for path in SETUP if path not in kept)}
        write(folder, texts)
    except ModuleNotFoundError:
        fail(ImportError('these thresholds change a dashboard, which needs: pip install ".[grafana]"'))
    except OSError as error:
        fail(OSError(f"cannot write {error.filename or str(folder)!r}: {error.strerror}"))
    say(f"Wrote {len(texts)} files to {folder}." + (f" Kept your {', '.join(kept)}." if kept else ""))
