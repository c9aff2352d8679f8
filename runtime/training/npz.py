"""NumPy's `.npz` archives, under the array names that people give them."""

import re
from pathlib import Path

import numpy as np

from ..eager.opdef import Array
from ..errors import DataLossError, InvalidArgumentError, ResourceExhaustedError
from .idx import MAX_BYTES

_NAME = re.compile(
    r"(?:(?P<before>train|test)(?:ing)?[-_ ]?)?"
    r"(?:(?P<x>x|images?|imgs|features|data|inputs)|y|labels?|targets?)"
    r"(?:[-_ ]?(?P<after>train|test)(?:ing)?)?",
    re.IGNORECASE,
)
_ROLES = ("x_train", "y_train", "x_test", "y_test")


def read_npz(path: Path) -> list[Array]:
    """Training features and labels, then the test set's if the archive has one."""
    import zipfile  # Slow to import, and few programs come here.

    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise InvalidArgumentError("this is neither an .npz file nor a folder of IDX files")
        if not zipfile.is_zipfile(file):
            raise DataLossError("the archive is truncated or damaged")
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                if archive.zip and any(member.file_size > MAX_BYTES for member in archive.zip.infolist()):
                    raise ResourceExhaustedError(f"an array is above the limit of {MAX_BYTES >> 30} GiB")
                return [archive[name] for name in _pick(archive.files)]
        except (InvalidArgumentError, ResourceExhaustedError):
            raise
        except Exception as error:  # zipfile and NumPy have a dozen ways to say that the bytes are wrong.
            if "allow_pickle" in str(error):
                raise InvalidArgumentError(
                    "an array holds Python objects, which are never loaded; save it with astype(float) or astype(str)"
                ) from None
            raise DataLossError(f"the archive is damaged: {error}") from None


def _pick(names: list[str]) -> list[str]:
    if names == ["arr_0", "arr_1"]:  # np.savez(path, x, y). With four, the order could be either of two.
        return names
    found: dict[str, list[str]] = {}
    for name in names:
        if match := _NAME.fullmatch(name):
            part = (match["before"] or match["after"] or "train").lower()
            found.setdefault(f"{'x' if match['x'] else 'y'}_{part}", []).append(name)
    roles = _ROLES if found.keys() & _ROLES[2:] else _ROLES[:2]
    for role in roles:
        if role not in found:
            raise InvalidArgumentError(
                f"there is no array {role}, only {names[:20]}; "
                "name them x_train, y_train, x_test and y_test, or x and y"
            )
        if len(found[role]) > 1:
            raise InvalidArgumentError(f"any of the arrays {found[role]} could be {role}; keep one")
    return [found[role][0] for role in roles]
