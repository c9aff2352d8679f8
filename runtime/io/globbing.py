"""TensorFlow's globs: `*`, `?`, `[…]`, `[^…]` and the backslash, none of which matches `/`.

fsspec's globs cannot stand in: they have no backslash, take `^` literally, and let `**` cross folders.
"""

import fnmatch
import posixpath
import re
from collections.abc import Callable

_TOKEN = re.compile(
    r"\\(?P<escaped>.)|\[(?P<negated>[!^]?)(?P<members>(?:\\.|.)(?:\\.|[^]])*)\]|.", re.DOTALL
)


def expand(pattern: str, children: Callable[[str], list[str]], exists: Callable[[str], bool]) -> list[str]:
    """Lists only the folders that the pattern can reach, and only where it has a wildcard."""
    found, checked = ["/" if pattern.startswith("/") else ""], False
    for part in filter(None, pattern.split("/")):
        tokens = list(_TOKEN.finditer(part))
        checked = any(token["members"] or token[0] in "*?" for token in tokens)
        if checked:
            matches = re.compile(fnmatch.translate("".join(map(_for_fnmatch, tokens)))).match
            found = [posixpath.join(at, name) for at in found for name in children(at) if matches(name)]
        else:
            name = "".join(token["escaped"] or token[0] for token in tokens)
            found = [posixpath.join(at, name) for at in found]
    return found if checked else [name for name in found if exists(name)]


def _for_fnmatch(token: re.Match[str]) -> str:
    if members := token["members"]:
        # fnmatch has no escapes, but takes `]` literally in first place, `-` in last, and `!` anywhere but first.
        pieces = re.findall(r"\\.|.", members, re.DOTALL)
        bracket = "]" * any(piece[-1] == "]" for piece in pieces)
        rest = "".join(piece[-1] for piece in pieces if piece[-1] != "]" and piece not in ("\\-", "\\!"))
        members = bracket + rest + "!" * ("\\!" in pieces) + "-" * ("\\-" in pieces)
        if not token["negated"] and members.startswith("!"):
            return "!" if members == "!" else "[-!]"
        return f"[{'!' * bool(token['negated'])}{members}]"
    literal = token["escaped"] or (token[0] == "[" and "[")
    return f"[{literal}]" if literal and literal in "*?[" else literal or token[0]
