"""Keeps a file of metrics in the Prometheus text format, as the node exporter's textfile collector reads."""

import os

from prometheus_client import write_to_textfile
from prometheus_client.openmetrics.exposition import UNDERSCORES

from ..monitoring import callbacks
from ..monitoring.source import Source
from . import series
from .collector import Dialect
from .errors import ExporterError, Failure, Reason, describe
from .exposition import Page
from .health import Health
from .pusher import Deadline, Pusher, Schedule
from .resource import Attributes, resolve


def write_textfile(
    path: str | os.PathLike[str],
    *,
    interval: float | None = None,
    timeout: float | None = None,
    registry: Source | None = None,
    resource: Attributes | None = None,
) -> Pusher:
    """Writes the file now, every `interval` seconds (10), and on closing. A reader never sees half of one.

    Its series do not name the run, so a textfile collector can serve only one such file.
    """
    page = Page(series.source(registry), resolve(resource), Dialect.RELAYED)
    schedule = Schedule.checked(interval, timeout)
    try:
        target = os.path.realpath(path)  # The job may change its directory, and a link should stay a link.
    except (TypeError, ValueError) as error:
        raise ExporterError(f"cannot write metrics to {path!r}: {error}") from error
    if os.path.exists(path) and not os.path.isfile(path):
        # Each write renames a new file into place, which would replace a device or a pipe.
        raise ExporterError(f"cannot write metrics to {path}: it is not a regular file")

    def write(deadline: Deadline | None) -> Failure | None:
        try:
            write_to_textfile(target, page, UNDERSCORES)
        except OSError as error:
            return Failure(Reason.FILE, describe(error))
        return None

    health = Health(page.registry, "textfile", f"Writing metrics to {path}", [Reason.FILE])
    # The first write tries the path. It is counted neither as an export nor for its callbacks.
    with callbacks.time_limit(counts_failures=False):
        failure = write(None)
    if failure:
        raise ExporterError(f"cannot write metrics to {path}: {failure.detail}")
    return Pusher(schedule)._start(write, health)
