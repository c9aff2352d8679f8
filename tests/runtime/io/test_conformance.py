"""What every filesystem must do. The codes are those of TensorFlow's modular filesystem tests."""

import contextlib
import time

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.object_stores import emulated, fresh_folder, read, write
from tapewatch.runtime import io
from tapewatch.runtime.io.memory import MemoryFileSystem

OK, NF, FP, AE = "OK", "NOT_FOUND", "FAILED_PRECONDITION", "ALREADY_EXISTS"
OBJECT_STORES = ("gs", "s3")


class Bare(MemoryFileSystem):
    """Has only the operations that have no default."""

    rename = io.FileSystem.rename


@pytest.fixture(scope="module", params=["file", "memory", "bare", *OBJECT_STORES])
def scheme(request):
    with contextlib.ExitStack() as stack:
        if request.param in OBJECT_STORES:
            stack.enter_context(emulated(request.param))
        elif request.param == "bare":
            stack.enter_context(io.register_filesystem("bare", Bare()))
        yield request.param


@pytest.fixture
def root(scheme, tmp_path):
    return str(tmp_path) if scheme == "file" else fresh_folder(scheme)


def code(action, *arguments):
    try:
        action(*arguments)
    except tw.errors.OpError as error:
        return error.error_code.name
    return OK


def write_atomically(path, data=b"new"):
    with io.atomic_writer(path) as file:
        file.append(data)


def source_for(path):
    return write(f"{path.partition('/case/')[0]}/source", b"source")


# Each row: missing, no parent, a file, a directory, beneath a file.
TABLE = {
    "write": (lambda p: write(p, b""), OK, NF, OK, FP, FP),
    "append": (lambda p: io.open_appendable(p).close(), OK, NF, OK, FP, FP),
    "atomic": (write_atomically, OK, NF, OK, FP, FP),
    "read": (read, NF, NF, OK, FP, FP),
    "file_size": (io.file_size, NF, NF, OK, FP, FP),
    "delete_file": (io.delete_file, NF, NF, OK, FP, FP),
    "memory_region": (io.open_memory_region, NF, NF, OK, FP, FP),
    "create_dir": (io.create_dir, OK, NF, AE, AE, FP),
    "create_dirs": (io.create_dirs, OK, OK, FP, OK, FP),
    "delete_dir": (io.delete_dir, NF, NF, FP, OK, FP),
    "delete_recursively": (io.delete_recursively, NF, NF, OK, OK, FP),
    "stat": (io.stat, NF, NF, OK, OK, FP),
    "children": (io.children, NF, NF, FP, OK, FP),
    "rename_source": (lambda p: io.rename(p, source_for(p)), NF, NF, OK, FP, FP),
    "copy_source": (lambda p: io.copy(p, source_for(p)), NF, NF, OK, FP, FP),
    "rename_target": (lambda p: io.rename(source_for(p), p), OK, NF, OK, FP, FP),
    "copy_target": (lambda p: io.copy(source_for(p), p), OK, NF, OK, FP, FP),
}


@pytest.mark.parametrize("operation", TABLE)
def test_status_codes(scheme, root, operation):
    action, *expected = TABLE[operation]
    if scheme in OBJECT_STORES and operation in ("write", "append", "atomic", "rename_target", "copy_target"):
        expected[1] = OK  # An object needs no parent but its bucket.
    io.create_dirs(f"{root}/case/directory")
    write(f"{root}/case/file", b"x")
    write(f"{root}/case/other", b"x")
    names = ["missing", "no/parent", "file", "directory", "other/beneath"]
    assert [code(action, f"{root}/case/{name}") for name in names] == expected


def test_questions_are_answered_without_errors(root, metrics):
    write(f"{root}/file", b"x")
    paths = [root, f"{root}/file", f"{root}/fil", f"{root}/file/beneath"]
    assert [io.exists(path) for path in paths] == [True, True, False, False]
    assert [io.is_directory(path) for path in paths] == [True, False, False, False]
    assert metrics.delta("/tapewatch/file/errors") == 0


def test_any_buffer_is_written_and_read_back(root):
    values = np.arange(12, dtype=">f4").reshape(3, 4)
    with io.open_writable(f"{root}/f") as file:
        for buffer in b"head", values, np.zeros((0, 3)), bytearray(b"tail"):
            file.append(buffer)
        file.flush()
        assert file.tell() == 56
    into = np.empty_like(values)
    with io.open_random_access(f"{root}/f") as file:
        file.read_into(4, into)
        assert (file.read(52, 4), file.read(99, 0), file.size()) == (b"tail", b"", 56)
    np.testing.assert_array_equal(into, values)
    found = io.stat(f"{root}/f")
    assert (found.length, found.is_directory) == (56, False)
    assert found.mtime_nsec / 1e9 == pytest.approx(time.time(), abs=600)


def test_a_short_read_is_out_of_range_and_keeps_its_bytes(root):
    with io.open_random_access(write(f"{root}/f", b"abcdef")) as file:
        for offset, n, data in (4, 3, b"ef"), (6, 1, b""), (0, 2**70, b"abcdef"), (2**70, 1, b""):
            with pytest.raises(tw.errors.OutOfRangeError) as caught:
                file.read(offset, n)
            assert caught.value.data == data
        buffer = bytearray(4)
        with pytest.raises(tw.errors.OutOfRangeError, match="wanted 4 bytes at offset 3") as caught:
            file.read_into(3, buffer)
        assert (caught.value.bytes_read, buffer) == (3, b"def\0")


def test_writing_replaces_and_appending_continues(root):
    assert read(write(f"{root}/f", b"a longer text")) == b"a longer text"
    assert read(write(f"{root}/f", b"one")) == b"one"
    with io.open_appendable(f"{root}/f") as file:
        assert file.tell() == 3
        file.append(b"two")
        file.sync()
        assert read(f"{root}/f") == b"onetwo"
        file.append(b"three")
    assert read(f"{root}/f") == b"onetwothree"
    assert code(file.append, b"late") == FP


def test_a_file_of_several_chunks_survives_a_copy(root, tmp_path):
    data = np.random.default_rng(0).bytes(2**24 + 2**10)
    io.copy(write(tmp_path / "local", data), f"{root}/big")
    into = bytearray(len(data) - 5)
    with io.open_random_access(f"{root}/big") as file:
        file.read_into(5, into)
    assert into == data[5:]
    io.delete_file(f"{root}/big")


def test_memory_regions_are_read_only_and_never_empty(root):
    with io.open_memory_region(write(f"{root}/f", b"abc")) as region:
        view = np.frombuffer(region.data, np.uint8)
        assert region.length == 3
    assert view.tobytes() == b"abc"
    assert not view.flags.writeable
    assert code(io.open_memory_region, write(f"{root}/empty", b"")) == "INVALID_ARGUMENT"


def test_rename_and_copy_overwrite_but_spare_a_file_from_itself(root):
    a, b, c = (write(f"{root}/{name}", name.encode()) for name in "abc")
    assert read(b) + read(c) == b"bc"
    io.copy(a, b)
    io.rename(a, c)
    io.copy(b, f"{root}/./b")
    io.rename(c, f"{root}//c")
    assert (io.children(root), read(b), read(c)) == (["b", "c"], b"a", b"a")


def test_directories_list_bare_names_and_delete_only_their_own(root):
    io.create_dirs(f"{root}/d/e/empty")
    for name in "d/e/f", "d/g", "d2":
        write(f"{root}/{name}", b"x")
    assert io.children(f"{root}/d/") == io.children(f"{root}/d/e/..") == ["e", "g"]
    assert io.children(f"{root}/d/e/empty") == []
    assert code(io.delete_dir, f"{root}/d") == FP
    io.delete_recursively(f"{root}/d")
    assert io.children(root) == ["d2"]


def test_awkward_names_are_kept(root):
    names = sorted(["a b", "grüße", "50%25", "x#1", "q?a=1", "[set]*", "a+b"])
    for name in names:
        write(f"{root}/{name}", name.encode())
    assert io.children(root) == names
    assert [read(f"{root}/{name}").decode() for name in names] == names


def test_globs(root):
    io.create_dirs(f"{root}/d")
    for name in "a1", "a2", "b1", "a*", "d/a3":
        write(f"{root}/{name}", b"")
    for pattern, expected in {
        "a?": "a* a1 a2", "*1": "a1 b1", "*/a*": "d/a3", "[ab]1": "a1 b1", "[^a]?": "b1", "a[0-1]": "a1",
        r"a\*": "a*", "d?a3": "", "*/a3": "d/a3", "d": "d", "none/*": "", "a1/*": "", "[": "", r"a[\]\*]": "a*",
    }.items():  # fmt: skip
        assert io.glob(f"{root}/{pattern}") == [f"{root}/{name}" for name in expected.split()], pattern


def test_an_atomic_file_appears_only_at_the_end(root):
    path = write(f"{root}/f", b"old")
    with io.atomic_writer(path) as file:
        file.append(b"new")
        file.sync()
        file.close()
        assert io.sweep_leftovers(root) == []
        assert read(path) == b"old"
    assert (read(path), io.children(root)) == (b"new", ["f"])


@pytest.mark.parametrize("operation", ["open_atomic", "append", "sync", "commit"])
def test_a_failed_atomic_write_is_counted_and_leaves_nothing(scheme, root, operation, metrics):
    path = write(f"{root}/f", b"old")
    with tw.faults.inject("file", operation, error="RESOURCE_EXHAUSTED"):
        assert code(write_atomically, path) == "RESOURCE_EXHAUSTED"
    metrics.assert_delta("/tapewatch/file/errors", 1)
    metrics.assert_delta(
        "/tapewatch/file/errors", 1, scheme=scheme, operation=operation, code="RESOURCE_EXHAUSTED"
    )
    assert (read(path), io.children(root)) == (b"old", ["f"])


def test_operations_and_bytes_are_counted_by_scheme(scheme, root, metrics):
    metrics.reset()
    with io.open_random_access(write(f"{root}/f", b"12345")) as file:
        file.read(0, 2)
        file.read_into(2, bytearray(1))
    for operation, count in {
        "open_writable": 1,
        "append": 1,
        "close": 1,
        "open_random_access": 1,
        "read": 2,
    }.items():
        metrics.assert_delta("/tapewatch/file/operations", count, scheme=scheme, operation=operation)
        metrics.assert_delta("/tapewatch/file/duration", count, scheme=scheme, operation=operation)
    metrics.assert_delta("/tapewatch/file/operations", 6)
    metrics.assert_delta("/tapewatch/file/transferred", 5, scheme=scheme, direction="write")
    metrics.assert_delta("/tapewatch/file/transferred", 3, scheme=scheme, direction="read")


def test_gfile_serves_libraries_that_want_a_file(root):
    with io.gfile.GFile(f"{root}/a.npy", "wb") as file:
        np.save(file, np.arange(5))
    with io.gfile.GFile(f"{root}/a.npy", "rb") as file:
        assert np.load(file).tolist() == [0, 1, 2, 3, 4]
    io.gfile.GFile(f"{root}/unclosed", "w").write("kept")
    assert read(f"{root}/unclosed") == b"kept"
