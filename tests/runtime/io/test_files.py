"""Local files, faults, plugins and gfile."""

import os
import subprocess
import sys
import time
import tracemalloc
from io import BytesIO

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.object_stores import fresh_folder, read, write
from tapewatch.runtime import errors, io
from tapewatch.runtime.io import gfile
from tapewatch.runtime.io.memory import MemoryFileSystem


def test_paths_are_joined_and_split_without_losing_their_scheme(tmp_path):
    assert io.join("gs://bucket", "a", "/b") == "gs://bucket/a/b"
    assert io.join("memory://", "a") == "memory://a"
    assert io.join(tmp_path, "a") == str(tmp_path / "a")
    assert [io.dirname(path) for path in ("s3://b/k", "s3://b", "name", "/name")] == [
        "s3://b",
        "s3://",
        ".",
        "/",
    ]
    assert read(f"file://{write(tmp_path / 'f', b'x')}") == b"x"


def test_relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.create_dirs("a/b/")
    with io.atomic_writer("f") as file:
        file.append(b"x")
    assert (io.glob("*"), io.glob("a/*")) == (["a", "f"], ["a/b"])


@pytest.mark.parametrize("path", [None, 3, "a\0b"])
def test_what_is_no_path_is_refused(path):
    with pytest.raises(errors.InvalidArgumentError, match="a path"):
        io.exists(path)


def test_bad_offsets_and_buffers_are_refused(tmp_path):
    with io.open_random_access(write(tmp_path / "f", bytes(64))) as file:
        for offset, buffer in (
            (-1, bytearray(1)),
            (0.5, bytearray(1)),
            (0, b"x"),
            (0, "x"),
            (0, np.ones((2, 2)).T),
        ):
            with pytest.raises(errors.InvalidArgumentError):
                file.read_into(offset, buffer)


def test_local_reads_and_writes_make_no_copy(tmp_path):
    source, target = np.ones(2**22, np.uint8), np.zeros(2**22, np.uint8)
    tracemalloc.start()
    try:
        with io.atomic_writer(tmp_path / "f") as file:
            file.append(source)
        with io.open_random_access(tmp_path / "f") as file:
            file.read_into(0, target)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    assert target.all()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_resource_exhausted(metrics):
    with pytest.raises(errors.ResourceExhaustedError, match="append /dev/full: No space"):
        write("/dev/full", b"x")
    metrics.assert_delta(
        "/tapewatch/file/errors", 1, scheme="file", operation="append", code="RESOURCE_EXHAUSTED"
    )
    metrics.assert_delta("/tapewatch/file/transferred", 0)


def test_a_pipe_is_neither_waited_for_nor_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for action in read, lambda path: io.atomic_writer(path).__enter__():
        with pytest.raises(errors.FailedPreconditionError, match="not a regular file"):
            action(tmp_path / "pipe")


def test_links_are_written_through_and_never_followed_by_deletion(tmp_path):
    for name in "kept", "gone":
        (tmp_path / name).mkdir()
    write(tmp_path / "kept/f", b"old").chmod(0o640)
    (tmp_path / "gone/file").symlink_to(tmp_path / "kept/f")
    (tmp_path / "gone/folder").symlink_to(tmp_path / "kept")
    with io.atomic_writer(tmp_path / "gone/file") as file:
        file.append(b"new")
    io.delete_recursively(tmp_path / "gone/folder")
    io.delete_recursively(tmp_path / "gone")
    assert (read(tmp_path / "kept/f"), (tmp_path / "kept/f").stat().st_mode & 0o777) == (b"new", 0o640)


def test_an_atomic_write_syncs_the_file_before_its_rename_and_the_folder_after(tmp_path, monkeypatch):
    target, syncs = tmp_path / ("n" * 255), []
    monkeypatch.setattr(os, "fsync", lambda fd: syncs.append((os.fstat(fd).st_ino, target.exists())))
    with io.atomic_writer(target) as file:
        file.append(b"x")
    assert syncs == [(target.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


@pytest.mark.parametrize("raised", [KeyboardInterrupt, errors.FailedPreconditionError])
def test_an_interrupted_or_failed_atomic_write_is_not_committed(tmp_path, raised):
    with pytest.raises(raised), io.atomic_writer(tmp_path / "f") as file:  # noqa: PT012
        with tw.faults.inject("file", error="INTERNAL"), pytest.raises(errors.InternalError):
            file.append(b"lost")
        if raised is KeyboardInterrupt:
            raise raised
    assert os.listdir(tmp_path) == []


def test_a_killed_writers_file_is_swept_and_a_live_ones_is_not(tmp_path):
    path = write(tmp_path / "f", b"old")
    script = (
        "import sys, tapewatch.runtime as tw\n"
        "with tw.io.atomic_writer(sys.argv[1]) as file: file.append(b'half'); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert io.sweep_leftovers(tmp_path) == []
        writer.kill()
    [leftover] = filter(io.is_leftover, io.children(tmp_path))
    assert io.sweep_leftovers(tmp_path) == [leftover]
    assert (io.children(tmp_path), read(path)) == (["f"], b"old")


def test_without_locks_a_leftover_is_known_by_its_age(monkeypatch):
    root = fresh_folder("memory")
    name = io.basename(write(f"{root}/.f.{'0' * 16}.tapewatch-partial", b""))
    assert io.sweep_leftovers(root) == []
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert io.sweep_leftovers(root) == [name]


def test_a_rename_cannot_cross_filesystems(tmp_path):
    with pytest.raises(errors.UnimplementedError, match="copy the file"):
        io.rename(write(tmp_path / "f", b""), "memory://f")


@pytest.mark.parametrize(
    ("match", "fired"), [("sync", 2), ("open_*", 2), ("*.bin", 4), ("a.sync", 4), (None, 8)]
)
def test_a_fault_matches_an_operation_or_a_path(tmp_path, match, fired, metrics):
    with tw.faults.inject("file", match, delay=1e-6) as fault:
        for name in "a.bin", "a.sync":
            with io.atomic_writer(tmp_path / name) as file:
                file.append(b"x")
    assert fault.fired == fired
    metrics.assert_delta("/tapewatch/faults/injected", fired, site="file", effect="delay")


def test_a_file_fault_cannot_be_nan():
    with pytest.raises(errors.InvalidArgumentError, match="nan cannot"):
        tw.faults.parse("site=file,nan")


def test_a_file_belongs_to_the_context_that_opened_it(tmp_path, registry, watched, metrics):
    with tw.Context(registry):
        file = io.open_writable(tmp_path / "f")
    with tw.faults.inject("file", error="INTERNAL", must_fire=False), file:
        file.append(b"abc")
    assert (watched.delta("/tapewatch/file/transferred"), metrics.delta("/tapewatch/file/operations")) == (
        3,
        0,
    )


class Echo(io.FileSystem):
    """Read-only. Each file holds its own name."""

    interface_version = (1, 0)

    def stat(self, name):
        return io.FileStatistics(len(name), 0, not name)

    def children(self, name):
        return ["one", "two"]

    def open_random_access(self, name):
        if name == "bug":
            raise KeyError(name)
        file = io.RandomAccessFile()
        file.size, file.read = lambda: len(name), lambda offset, n: name.encode()[offset : offset + n]
        return file


def test_three_operations_make_a_filesystem(metrics):
    with io.register_filesystem("echo", Echo()):
        assert io.open_stream("ECHO://a/../b//c").read(9) == b"b/c"
        assert bytes(io.open_memory_region("echo://one").data) == b"one"
        assert io.glob("echo://t*") == ["echo://two"]
        with pytest.raises(errors.UnimplementedError, match="Echo has no open_writable"):
            io.copy("echo://one", "echo://two")
        with pytest.raises(errors.UnknownError, match="echo://bug: KeyError"):
            read("echo://bug")
    metrics.assert_delta("/tapewatch/file/errors", 2, scheme="echo")
    with pytest.raises(errors.UnimplementedError, match="no filesystem serves echo://"):
        io.exists("echo://one")


def variant(**members):
    return type("Variant", (Echo,), members)()


@pytest.mark.parametrize(
    ("scheme", "filesystem", "error", "message"),
    [
        ("a b", Echo(), errors.InvalidArgumentError, "a scheme is"),
        (None, Echo(), errors.InvalidArgumentError, "a scheme is"),
        ("", Echo(), errors.AlreadyExistsError, "file://"),
        ("gs", Echo(), errors.AlreadyExistsError, "replace=True"),
        ("x", Echo, errors.FailedPreconditionError, "an instance"),
        ("x", object(), errors.FailedPreconditionError, "subclass"),
        ("x", io.FileSystem(), errors.FailedPreconditionError, "interface_version None"),
        ("x", variant(interface_version=(2, 0)), errors.FailedPreconditionError, r"needs \(1, 0\)"),
        (
            "x",
            variant(stat=io.FileSystem.stat, children=None),
            errors.FailedPreconditionError,
            "stat, children",
        ),
    ],
)
def test_registration_is_validated(scheme, filesystem, error, message):
    with pytest.raises(error, match=message):
        io.register_filesystem(scheme, filesystem)
    assert "x" not in io.registered_schemes()


def test_a_newer_minor_version_only_warns():
    with pytest.warns(UserWarning, match="goes unused"):
        io.register_filesystem("newer", variant(interface_version=(1, 9)))
    assert io.exists("newer://one")
    io.unregister_filesystem("newer")


def test_entry_points_are_loaded_on_first_use_and_a_broken_one_spoils_only_itself(tmp_path, monkeypatch):
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[tapewatch.filesystems]\nram = tapewatch.runtime.io.memory:MemoryFileSystem\nbroken = no_such_module:X\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert {"ram", "broken", "gs", "s3", "file", "memory"} <= set(gfile.get_registered_schemes())
    with pytest.raises(errors.FailedPreconditionError, match="the plugin broken = no_such_module:X"):
        io.exists("broken://f")
    assert read(write("ram://f", b"x")) == b"x"
    io.unregister_filesystem("ram")


def gfile_session(gfile, errors, root):
    seen = []
    gfile.makedirs(f"{root}/a/b")
    gfile.mkdir(f"{root}/a")
    for mode, text in ("w", "één\r\ntwo\n"), ("a", b"three"):
        with gfile.GFile(gfile.join(root, "a", "f"), mode) as file:
            file.write(text)
    with gfile.GFile(f"{root}/a/f") as file:
        seen += [file.read(2), file.tell(), file.readline(), list(file), file.read(), file.size()]
        file.seek(-5, 2)
        seen.append(file.read(99))
        with pytest.raises(errors.PermissionDeniedError):
            file.write("x")
    gfile.copy(f"{root}/a/f", f"{root}/a/g")
    for move in gfile.copy, gfile.rename:
        with pytest.raises(errors.AlreadyExistsError):
            move(f"{root}/a/f", f"{root}/a/g")
    seen.append(
        [(top.removeprefix(root), sorted(d), sorted(f)) for top, d, f in gfile.walk(root, topdown=False)]
    )
    seen.append(sorted(path.removeprefix(root) for path in gfile.glob([f"{root}/*/[^g]", f"{root}/?"])))
    gfile.rename(f"{root}/a/f", f"{root}/a/g", overwrite=True)
    seen += [sorted(gfile.listdir(f"{root}/a")), gfile.stat(f"{root}/a/g").length, gfile.isdir(f"{root}/a/g")]
    gfile.remove(f"{root}/a/g")
    gfile.rmtree(f"{root}/a")
    return [*seen, gfile.exists(f"{root}/a"), list(gfile.walk(f"{root}/a"))]


def test_gfile_behaves_as_tensorflows(tmp_path):
    tf = pytest.importorskip("tensorflow")
    assert gfile_session(gfile, errors, str(tmp_path)) == gfile_session(tf.io.gfile, tf.errors, str(tmp_path))


def test_gfile_never_splits_a_character_and_refuses_an_unknown_mode(tmp_path):
    with gfile.GFile(write(tmp_path / "f", "a€b".encode())) as file:
        assert list(iter(lambda: file.read(1), "")) == ["a", "€", "b"]
    with pytest.raises(errors.InvalidArgumentError, match="mode"):
        gfile.GFile(tmp_path / "f", "x")


def test_a_stream_seeks_as_pythons_do(tmp_path):
    data = bytes(range(200))
    with io.open_stream(write(tmp_path / "f", data)) as ours:
        theirs = BytesIO(data)
        for move in (5, 0), (10, 1), (-3, 2), (500, 0), (-400, 1):
            assert (ours.seek(*move), ours.read(7)) == (theirs.seek(*move), theirs.read(7))


@pytest.mark.skipif(not os.path.exists("/proc/version"), reason="needs Linux")
def test_a_file_that_hides_its_size_is_not_read_as_empty():
    with pytest.raises(errors.FailedPreconditionError, match="size is given as 0"):
        gfile.GFile("/proc/version").read()


def test_a_file_that_ends_before_its_size_is_neither_copied_nor_mapped():
    class Boastful(io.RandomAccessFile):
        def size(self):
            return 10

        def read(self, offset, n):
            return b"short"[offset : offset + n]

    class Store(MemoryFileSystem):
        def open_random_access(self, name):
            return Boastful() if name == "f" else super().open_random_access(name)

    with io.register_filesystem("short", Store()):
        for attempt in lambda: io.copy("short://f", "short://g"), lambda: io.open_memory_region("short://f"):
            with pytest.raises(errors.OutOfRangeError, match=r"wanted 10 bytes .* ends after 5"):
                attempt()
