"""`tapewatch predict`."""

import csv
import io
import re
import sys
from typing import Annotated

from typer import Argument

from .terminal import fail, printable, show_warnings

_NUMBER = re.compile(r"[-+]?([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?%?")
# A spreadsheet may split at a semicolon where we wrote commas, and takes full-width signs for plain ones.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])')


def predict(
    directory: Annotated[str, Argument(metavar="DIR", help="What `tapewatch train --save` stored.")],
    file: Annotated[
        str, Argument(metavar="FILE", help="A table with the same columns, or an .npz of examples.")
    ],
) -> None:
    """Write a trained model's predictions for a file's rows as CSV.

    The columns may come in any order, and the prediction goes under the label's name. A missing number gets its
    training mean and a warning. A missing column or an unseen category is an error. Text that a spreadsheet would
    run as a formula gets an apostrophe before it. A model that was trained on arrays takes an .npz.
    """
    from .. import runtime as tw

    show_warnings()
    try:
        predictor = tw.training.Predictor(directory)
        values, columns = predictor._predictions(file)
    except tw.errors.OpError as error:
        fail(error)
    # The model computes in float32, so further digits would be noise, unless the label has a large offset.
    cells = [f"{value:.10g}" if values.dtype.kind == "f" else str(value) for value in values.tolist()]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    table = [[name, *texts] for name, texts in (*columns, (predictor.label, cells))]
    csv.writer(sys.stdout, lineterminator="\n").writerows(
        map(_as_text, row) for row in zip(*table, strict=True)
    )


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return cell if _NUMBER.fullmatch(cell) else _FORMULA.sub(r"\1'", printable(cell))
