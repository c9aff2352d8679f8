"""From what a user calls a checkpoint, a file, a prefix or a directory, to its file."""

import re

from .. import io
from ..errors import NotFoundError
from ..io.paths import named
from .sorted_table import is_table
from .tensor_file import SUFFIX

INDEX = ".index"
SHARD_INDEX = ".json"
SAVED_MODEL_FILE = f"saved_model{SUFFIX}"

_NUMBERED = re.compile(rf"(.*)-(0|[1-9][0-9]*){re.escape(SUFFIX)}")
_SHARD = re.compile(r"\.data-[0-9]{5}-of-[0-9]{5}$")
_SAFETENSORS_SHARD = re.compile(rf"(.*)-[0-9]{{5}}-of-([0-9]{{5,6}}){re.escape(SUFFIX)}")
_VERSION_1_SHARD = re.compile(r"(.*)-(?:\?{5}|[0-9]{5})-of-([0-9]{5})")


def is_bundle(path: str) -> bool:
    return path.endswith(INDEX)


def is_version_1(path: str) -> bool:
    return not path.endswith((SUFFIX, INDEX)) and is_table(path)


def version_1_shards(path: str) -> list[str]:
    """All the files of a V1 checkpoint, given one of them or TensorFlow's pattern `NAME-?????-of-00002`."""
    if (match := _VERSION_1_SHARD.fullmatch(path)) is None or not int(match[2]):
        return [path]
    return [f"{match[1]}-{shard:05d}-of-{match[2]}" for shard in range(int(match[2]))]


def safetensors_shards(directory: str) -> list[str]:
    """The files `NAME-00001-of-0000N.safetensors`, if those are all of its kind that a directory holds."""
    held = sorted(child for child in io.children(directory) if child.endswith((SUFFIX, INDEX)))
    sets = {match and match.groups() for match in map(_SAFETENSORS_SHARD.fullmatch, held)}
    if len(sets) != 1 or (only := sets.pop()) is None:
        return []
    if len(held) < int(only[1]):
        raise NotFoundError(f"the directory {directory} holds only {len(held)} of {int(only[1])} shards")
    return [io.join(directory, child) for child in held]


def numbered(directory: str) -> dict[str, dict[int, str]]:
    """The files called `NAME-NUMBER.safetensors`: for each name, the paths in order of number."""
    try:
        names = io.children(directory)
    except NotFoundError:
        return {}
    found: dict[str, dict[int, str]] = {}
    for match in sorted(filter(None, map(_NUMBERED.fullmatch, names)), key=lambda match: int(match[2])):
        found.setdefault(match[1], {})[int(match[2])] = io.join(directory, match[0])
    return found


def latest_checkpoint(checkpoint_dir: io.PathLike, latest_filename: str | None = None) -> str | None:
    """Our checkpoint with the highest number or else the prefix that TensorFlow's state file names, if any."""
    directory = named(checkpoint_dir, "the checkpoint directory")
    newest = [paths[max(paths)] for paths in numbered(directory).values()]
    if newest:
        return max(newest, key=lambda path: io.stat(path).mtime_nsec)
    state = io.join(directory, latest_filename or "checkpoint")
    if not _is_file(state):
        return None
    from .bundle_messages import latest_prefix

    latest = latest_prefix(state)
    # The state file may hold an absolute path, and the directory may have been moved since.
    candidates = [io.join(directory, io.basename(latest))]
    if not latest.startswith("/") and "://" not in latest:
        candidates.insert(0, io.join(directory, latest))
    return next(
        (
            prefix
            for prefix in candidates
            if any(map(_is_file, (prefix + INDEX, version_1_shards(prefix)[0])))
        ),
        None,
    )


def find_file(name: io.PathLike) -> str:
    """A safetensors file, an index, a file of a V1 checkpoint, or a directory of shards that have no index."""
    path = _SHARD.sub(INDEX, named(name, "the checkpoint"))
    for candidate in (path + SUFFIX, path + INDEX, path, version_1_shards(path)[0]):
        if _is_file(candidate):
            return candidate
    if not io.exists(path):
        raise NotFoundError(f"there is no checkpoint {path}, nor {path}{SUFFIX} or {path}{INDEX}")
    if (latest := latest_checkpoint(path)) is not None:
        return find_file(latest)
    for candidate in (io.join(path, SAVED_MODEL_FILE), io.join(path, "variables", f"variables{INDEX}")):
        if _is_file(candidate):
            return candidate
    children = io.children(path)
    indices = [child for child in children if f"{SUFFIX}.index." in child and child.endswith(SHARD_INDEX)]
    if not indices and safetensors_shards(path):
        return path
    held = indices or [child for child in children if child.endswith((SUFFIX, INDEX))]
    if len(held) != 1:
        advice = f"; name one of {', '.join(sorted(held)[:5])}" if held else ""
        raise NotFoundError(f"the directory {path} holds no numbered checkpoint{advice}")
    return io.join(path, held[0])


def _is_file(path: str) -> bool:
    return io.exists(path) and not io.is_directory(path)
