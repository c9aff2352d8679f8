"""NumPy's `.npz` archives, under the array names that people give them."""

import re
from typing import TYPE_CHECKING

import numpy as np

from .. import io
from ..core.opdef import Array
from ..errors import DataLossError, InvalidArgumentError, OpError
from .unpacking import read_claimed

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_NAME = re.compile(
    r"(?:(?P<before>train|test)(?:ing)?[-_ ]?)?"
    r"(?:(?P<x>x|images?|imgs|features|data|inputs)|y|labels?|targets?)"
    r"(?:[-_ ]?(?P<after>train|test)(?:ing)?)?",
    re.IGNORECASE,
)
_ROLES = ("x_train", "y_train", "x_test", "y_test")


def read_npz(path: str) -> list[Array]:
    """Training features and labels, then the test set's if the archive has one."""
    import zipfile  # Slow to import, and few programs come here.

    with io.open_stream(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
                if members and not any(name.endswith(".npy") for name in archive.namelist()):
                    raise InvalidArgumentError(
                        "this archive holds no NumPy arrays; save a spreadsheet as CSV, and unpack any other"
                    )
                return [_array(archive, members[name]) for name in _pick(list(members))]
        except (OpError, MemoryError):
            raise
        except Exception as error:  # zipfile and NumPy have a dozen ways to say that the bytes are wrong.
            raise DataLossError(f"the archive is truncated or damaged: {error}") from None


def _array(archive: "ZipFile", member: "ZipInfo") -> Array:
    """NumPy's own reader would allocate whatever the header claims, and may stop short of the checksum."""
    name, npy = member.filename, np.lib.format
    with archive.open(member) as stream:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, fortran_order, dtype = read_header(stream)
        if dtype.hasobject:
            raise InvalidArgumentError(
                f"{name} holds Python objects, which are never loaded; save it with astype(float) or astype(str)"
            )
        values = read_claimed(stream, name, shape, dtype)
    return values.reshape(shape, order="F" if fortran_order else "C")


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
