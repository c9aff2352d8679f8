"""From a path to a Dataset."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ... import errors, io
from ...core.opdef import Array
from ...io.paths import named
from .dataset import Dataset, check_task, warn_if_continuous
from .idx import read_idx_folder
from .npz import read_npz
from .table import check_table_size, read_table, text_of
from .table_rows import Rows, parse_rows
from .unpacking import unpacked

_NOT_TABLES = {
    b"\0\0": "this looks like one IDX file; give the folder that holds the images and the labels",
    b"\x93NUMPY": "an .npy file holds one array; save features and labels with np.savez(path, x=…, y=…)",
    b"\xd0\xcf\x11\xe0": "this is an Office document; save the sheet as CSV",
    b"PAR1\x15": "this is a Parquet file; save it as CSV or as an .npz",
}


def load_digits() -> Dataset:
    """The UCI handwritten digits, by E. Alpaydin and C. Kaynak: 1,797 images of 8 by 8, a fifth held out."""
    table = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), np.uint8, delimiter=",")
    return Dataset.from_arrays(table[:, :-1].reshape(-1, 8, 8), table[:, -1])


def load_data(
    path: io.PathLike | None = None,
    label: str | None = None,
    ignore: str | Iterable[str] = (),
    *,
    drop_missing_labels: bool = False,
    task: str = "classification",
    scale: bool = True,
) -> Dataset:
    """A folder of IDX files, an `.npz`, or a table whose column `label` holds the labels. With no path, the digits.

    The path may be a URI, and IDX files and tables may be gzipped. `ignore` names a table's columns to leave out.
    A table's row that has no label is refused or, with `drop_missing_labels`, left out. `task` and `scale` are those of
    `Dataset.from_arrays`, except that a table's columns are always scaled.

    In a table, a cell in double quotes may hold the separator or a line break. A byte-order mark, a title above
    the header, blank rows, one-cell `#` comments and repeats of the header are passed over. Columns are named in
    any letter case. Labels are text or whole numbers, and are numbered in sorted order. A label that only one row
    has, among common ones, gets a warning. A value is missing if it is empty, `NA`, `N/A`, `NaN`, `null`, `None`,
    `?` or `-`. Row numbers are whole numbers that all differ, under no name or one like `id`, `index` or
    `PassengerId`. Categories that begin with a digit get a warning, as do whole-number labels that look
    continuous.

    Texts that differ only in letter case, accents, a last full stop or the marks between words, as `Biscoe` and
    `BISCOE` do, are different categories, with a warning. So are two marks for a missing value. A date saved as a
    serial number is a number. Warnings go to the logger `tapewatch`, and the command prints them.

    A number may have a decimal point or a decimal comma, grouped digits, an exponent, and one of `$ € £ ¥ %`,
    which is dropped. Where a whole column could be read both ways, as `1.234` can, the other columns decide. If
    they cannot, a point is decimal in a comma-separated file, and anything else is refused.

    These are refused, with the line, the column and the cause:

    - A word, an error such as `#DIV/0!` or an infinity, in a column that is mostly numbers.
    - Two decimal marks, or two units, in one column.
    - A table with no header. A first row that holds the label's name is taken for data if that name is also one
      of the labels, and the row has a number or half of its other cells recur in their columns.
    - A row with too few or too many cells, an unclosed quote, or a last row of totals.
    - A class's label that is missing or fractional, or a word that differs from another label only in letter
      case.

    An `.npz` holds features and labels, for training and optionally for the test. Other arrays in it are ignored,
    and pickled objects are never loaded. The names may be in any letter case:

    - Features: `x`, `images`, `imgs`, `features`, `data`, `inputs`.
    - Labels: `y`, `labels`, `target`, `targets`.
    - Which set: `train` or `test`, before or after: `x_train`, `test_images`, `trainX`.

    `np.savez(path, x, y)` works too. Labels are class numbers from 0, text, or one-hot rows. A label that is
    negative, fractional or far above the rest is OUT_OF_RANGE, and so is a test label beyond the training labels.
    Features must be finite. All headers are compared before any array is read, and one that claims over 16 times
    its file's size is first checked without keeping the bytes.

    IDX is the format of MNIST and Fashion-MNIST. The folder holds `train-images-idx3-ubyte` and
    `train-labels-idx1-ubyte`, and optionally the same with `t10k` or `test`. Each may be gzipped, have a prefix
    such as `emnist-digits-`, or have a dot before `idx`. A truncated or damaged file is DATA_LOSS. Plain IDX has
    no checksum, so a changed pixel shows only in a gzipped file.
    """
    check_task(task)
    if label is not None and not isinstance(label, str):
        raise errors.InvalidArgumentError(f"label must be a column's name, got {label!r}")
    ignored = list(ignore) if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    if not all(isinstance(name, str) for name in ignored):
        raise errors.InvalidArgumentError(f"ignore must be the names of columns, got {ignore!r}")
    if path is None:
        _refuse_table_options(label, ignored, drop_missing_labels, "the built-in digits")
        if task != "classification":
            raise errors.InvalidArgumentError(
                "the built-in digits are classes; give data of your own for a regression"
            )
        return load_digits()
    source = os.path.expanduser(named(path, "the data"))
    try:
        return _load(source, label, ignored, drop_missing_labels, task, scale)
    except errors.OpError as error:
        # File operations have named their path already.
        raise type(error)(error.message if f" {source}" in error.message else f"{source}: {error}") from None
    except MemoryError:
        raise errors.ResourceExhaustedError(f"{source}: the data does not fit in memory") from None


def _load(
    source: str, label: str | None, ignore: list[str], drop_missing_labels: bool, task: str, scale: bool
) -> Dataset:
    if (found := io.stat(source)).is_directory:
        _refuse_table_options(label, ignore, drop_missing_labels, "a folder of IDX files")
        return Dataset.from_arrays(*read_idx_folder(source), task=task, scale=scale)
    with unpacked(source) as stream:
        start = stream.read(8)
        if start.startswith(b"PK\3\4") or source.lower().endswith(".npz"):
            arrays = read_npz(source)
            _refuse_table_options(label, ignore, drop_missing_labels, "an .npz")
            data = Dataset.from_arrays(*arrays, task=task, scale=scale)
            if scale and data.task == "classification" and data.class_names is None:
                warn_if_continuous("the label", data.classes, len(data.train) + len(data.test))
            return data
        for magic, advice in _NOT_TABLES.items():
            if start.startswith(magic):
                raise errors.InvalidArgumentError(advice)
        check_table_size(found.length)
        stream.seek(0)
        return read_table(stream, label, ignore, drop_missing_labels, task)


def load_rows(path: io.PathLike, columns: Sequence[str] | None) -> Rows | Array:
    """What to predict for: an `.npz`'s examples or, for a model that was trained on these columns, a table."""
    source = os.path.expanduser(named(path, "the rows"))
    with unpacked(source) as stream:
        if stream.read(4) == b"PK\3\4":
            return read_npz(source, features_only=True)[0]
        if columns is None:
            raise errors.InvalidArgumentError(
                "this model was trained on arrays, so give its examples as an .npz"
            )
        stream.seek(0)
        return parse_rows(text_of(stream), columns)


def _refuse_table_options(label: str | None, ignore: list[str], drop_missing_labels: bool, what: str) -> None:
    if label is not None:
        raise errors.InvalidArgumentError(
            f"the label {label!r} names a column of a table, but the data is {what}"
        )
    if ignore:
        raise errors.InvalidArgumentError(f"only a table's columns can be ignored, but the data is {what}")
    if drop_missing_labels:
        raise errors.InvalidArgumentError(f"only a table's rows can be dropped, but the data is {what}")
