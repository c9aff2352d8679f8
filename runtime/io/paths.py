"""Paths and URIs as text. Nothing here touches a filesystem."""

import os
import posixpath
import re

from ..errors import InvalidArgumentError

PathLike = str | os.PathLike[str]

LOCAL = "file"
SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*"
_URI = re.compile(f"{SCHEME}://")
_LEFTOVER = re.compile(r"\..*\.[0-9a-f]{16}\.tapewatch-partial", re.DOTALL)


def as_text(path: PathLike) -> str:
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise InvalidArgumentError(
            f"a path must be a str or os.PathLike, got {type(path).__name__}"
        ) from None
    if "\0" in text:
        raise InvalidArgumentError(f"a path cannot hold a NUL character, got {text!r}")
    return text


def named(path: PathLike, what: str) -> str:
    """Refuses an empty path, which mostly comes from a variable that was never set."""
    if not (text := as_text(path)):
        raise InvalidArgumentError(f"the path of {what} is empty")
    return text


def split_prefix(path: PathLike) -> tuple[str, str]:
    """`gs://a/b` is `gs://` and `a/b`. A plain path has an empty prefix."""
    text = as_text(path)
    end = match.end() if (match := _URI.match(text)) else 0
    return text[:end], text[end:]


def join(path: PathLike, *parts: PathLike) -> str:
    """As `os.path.join`, except that a part which begins with `/` never leads out of a URI."""
    prefix, rest = split_prefix(path)
    names = [as_text(part).lstrip("/") if prefix else as_text(part) for part in parts]
    return prefix + posixpath.join(rest, *names)


def dirname(path: PathLike) -> str:
    """All but the last name. That of a bare local name is `.`, so that the result can always be listed."""
    prefix, rest = split_prefix(path)
    return prefix + posixpath.dirname(rest) or "."


def basename(path: PathLike) -> str:
    return posixpath.basename(split_prefix(path)[1])


def partial_name(path: str) -> str:
    """A fresh hidden name beside `path`, short enough for any filesystem however long the target's name is."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name[:48]}.{os.urandom(8).hex()}.tapewatch-partial")


def is_leftover(path: PathLike) -> bool:
    """Whether this is the name of an atomic writer's unfinished file."""
    return _LEFTOVER.fullmatch(basename(path)) is not None
