"""From a path to a Dataset."""

import os
from pathlib import Path

import numpy as np

from .. import errors
from .dataset import Dataset
from .idx import read_idx_folder
from .npz import read_npz


def load_digits() -> Dataset:
    """The UCI handwritten digits, by E. Alpaydin and C. Kaynak: 1,797 images of 8 by 8, a fifth held out."""
    table = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), np.uint8, delimiter=",")
    return Dataset.from_arrays(table[:, :-1].reshape(-1, 8, 8), table[:, -1])


def load_data(path: str | os.PathLike[str] | None = None) -> Dataset:
    """A folder of IDX files, gzipped or not, or an `.npz`. With no path, the digits."""
    if path is None:
        return load_digits()
    source = Path(os.path.expanduser(path))
    try:
        return Dataset.from_arrays(*(read_idx_folder(source) if source.is_dir() else read_npz(source)))
    except errors.OpError as error:
        raise type(error)(f"{source}: {error}") from None
    except (FileNotFoundError, NotADirectoryError):
        raise errors.NotFoundError(f"{source}: there is no such file or folder") from None
    except PermissionError as error:
        raise errors.PermissionDeniedError(f"{error.filename}: {error.strerror}") from None
    except OSError as error:
        raise errors.UnknownError(f"{source}: {error.strerror}") from None
    except MemoryError:
        raise errors.ResourceExhaustedError(f"{source}: the data does not fit in memory") from None
