"""`tapewatch inspect`."""

import json
import math
from typing import Annotated

import typer

from .terminal import describe, fail, printable, say


def inspect(
    path: Annotated[
        str, typer.Argument(help="A file, a checkpoint's prefix or a directory. It may be a URI.")
    ],
    verify: Annotated[
        bool, typer.Option("--verify", help="Also read each tensor, and test its checksum if it has one.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """List the tensors in a checkpoint, ours or TensorFlow's, in a saved function, or in safetensors files."""
    from .. import runtime as tw
    from ..runtime.storage.reader import FOREIGN

    try:
        reader = tw.train.load_checkpoint(path)
    except tw.errors.OpError as error:
        fail(error)
    shapes = reader.get_variable_to_shape_map()
    dtypes = {name: dtype.name for name, dtype in reader.get_variable_to_dtype_map().items()}
    problems: dict[str, str] = {}
    with reader:
        for name in shapes if verify else ():
            try:
                reader.get_tensor(name)
            except tw.errors.OpError as error:
                problems[name] = describe(error)

    if as_json:
        tensors = [{"name": name, "dtype": dtypes[name], "shape": shape} for name, shape in shapes.items()]
        fields = {"path": reader.path, "format": reader.format, "bytes": reader.size, "tensors": tensors}
        print(json.dumps({**fields, "errors": problems} if verify else fields))
    else:
        print(printable(f"{reader.path}: {reader.format}"))
        width = min(max((len(printable(name)) for name in shapes), default=0), 80)
        for name, shape in shapes.items():
            print(f"  {printable(name):{width}}  {dtypes[name]:10}  {shape}")
        values = sum(map(math.prod, shapes.values()))
        passed = (
            "Every tensor was read. The format has no checksums."
            if reader.format == FOREIGN
            else "Every checksum matches."
        )
        verdict = f" {passed}" if verify and not problems else ""
        print(f"{len(shapes):,} tensors, {values:,} values, {reader.size:,} bytes.{verdict}")
    for problem in dict.fromkeys(problems.values()):
        say(f"Error: {problem}")
    raise typer.Exit(1 if problems else 0)
