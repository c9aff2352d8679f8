"""What is particular to object stores."""

import contextlib
import gzip
import http.server
import json
import socket
import sys
import threading

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.object_stores import BUCKET, CLIENTS, emulated, fresh_folder, read, write
from tapewatch.runtime import io


@pytest.fixture(scope="module", params=["gs", "s3"])
def store(request):
    with emulated(request.param) as url:
        yield request.param, url


@pytest.fixture
def root(store):
    return fresh_folder(store[0])


def write_from_elsewhere(store, path, data):
    scheme, url = store
    CLIENTS[scheme](url).client.pipe_file(path, data)


def test_reads_are_cached_until_another_process_writes(store, root, metrics):
    path = write(f"{root}/f", b"one")
    assert read(path) + read(path) == b"oneone"
    write_from_elsewhere(store, path, b"two")
    assert read(path) == b"two"
    io.flush_caches()
    assert read(path) == b"two"
    for name, count in {"hits": 1, "misses": 3, "evictions": 1}.items():
        metrics.assert_delta(f"/tapewatch/file/cache_{name}", count, scheme=store[0])


def test_two_versions_are_never_read_as_one_file(store, root):
    scheme, url = store
    with io.register_filesystem(
        scheme, CLIENTS[scheme](url, cache=io.BlockCache(scheme, 4, 4)), replace=True
    ):
        with io.open_random_access(write(f"{root}/f", b"old text")) as file:
            file.read_into(0, whole := bytearray(8))
            assert (whole, file.read(0, 4)) == (b"old text", b"old ")
            write_from_elsewhere(store, f"{root}/f", b"new TEXT")
            with pytest.raises(tw.errors.AbortedError, match="replaced"):
                file.read(4, 4)
        assert read(f"{root}/f") == b"new TEXT"


def test_directories_that_nobody_made_can_be_listed_and_deleted(store, root):
    write_from_elsewhere(store, f"{root}/a/b/f", b"x")
    assert io.children(f"{root}/a") == ["b"]
    io.delete_recursively(f"{root}/a")
    assert io.children(root) == []


@pytest.mark.parametrize("store", ["s3"], indirect=True)  # The emulator of GCS cannot store such keys.
def test_keys_that_are_no_paths_are_deleted_too(store, root):
    for key in "run//a", "run/./b", "run/../kept", "run/c//", "run/d", "run/d/e", "run/*", "run2/f", "kept":
        write_from_elsewhere(store, f"{root}/{key}", b"x")
    io.delete_recursively(f"{root}/run")
    assert io.children(root) == ["kept", "run2"]
    assert read(f"{root}/run2/f") == b"x"


def test_a_directory_that_holds_only_such_a_key_is_not_empty(store, root):
    write_from_elsewhere(store, f"{root}/run//a", b"x")
    with pytest.raises(tw.errors.FailedPreconditionError, match="not empty"):
        io.delete_dir(f"{root}/run")


def test_buckets_are_neither_made_nor_deleted(store, root):
    for action in io.create_dirs, io.open_writable:
        with pytest.raises(tw.errors.NotFoundError, match="no bucket absent"):
            action(f"{store[0]}://absent/a/b")
    with pytest.raises(tw.errors.FailedPreconditionError, match="bucket"):
        io.delete_recursively(f"{store[0]}://{BUCKET}")
    assert io.exists(root)


def test_data_is_loaded_from_a_bucket(root):
    write(f"{root}/t.csv", b"x,label\n" + b"1,a\n2,b\n" * 5)
    with io.gfile.GFile(f"{root}/d.npz", "wb") as file:
        np.savez(file, x=np.arange(10), y=np.arange(10) % 2)
    for name in "t.csv", "d.npz":
        data = tw.training.load_data(f"{root}/{name}")
        assert (len(data.train), len(data.test), data.classes) == (8, 2, 2)


@contextlib.contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def answering(status):
    class Handler(http.server.BaseHTTPRequestHandler):
        def refuse(self):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD = refuse

    return serving(Handler)


TEXT = b"x,label\n" + b"".join(b"%d,%d\n" % (n, n % 2) for n in range(2000))
PACKED = gzip.compress(TEXT)


@contextlib.contextmanager
def serving_one_object(scheme, size, body, encoding=None, **options):
    """Lists the object with `size` and `encoding`, and answers every download with `body`, whatever its range."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.answer(b"", size)

        def do_GET(self):
            is_download = scheme == "s3" or "alt=media" in self.path
            listed = {
                "bucket": "b",
                "name": "t",
                "size": size,
                "generation": "1",
                "contentEncoding": encoding,
            }
            data = body if is_download else json.dumps(listed if "/o/t" in self.path else {}).encode()
            self.answer(data, len(data))

        def answer(self, data, length):
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            if data == PACKED:
                self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(data)

    with (
        serving(Handler) as url,
        io.register_filesystem(scheme, CLIENTS[scheme](url, **options), replace=True),
    ):
        yield f"{scheme}://b/t"


@pytest.mark.parametrize("body", [TEXT, PACKED], ids=["unpacked by the server", "unpacked by the client"])
@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_an_object_that_google_unpacks_is_read_whole(store, body, tmp_path):
    with serving_one_object("gs", len(PACKED), body, "gzip") as path:
        assert read(path) == bytes(io.open_memory_region(path).data) == TEXT
        with io.gfile.GFile(path, "rb") as file:
            assert (file.size(), file.seek(-7, 2), file.read()) == (len(TEXT), len(TEXT) - 7, b"1999,1\n")
        io.copy(path, tmp_path / "t")
        assert len(tw.training.load_data(path).test) == 400
    assert read(tmp_path / "t") == TEXT


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_s3_gives_a_gzip_encoded_object_as_it_is_stored(store, root):
    CLIENTS["s3"](store[1]).client.pipe_file(f"{root}/t", PACKED, ContentEncoding="gzip")
    assert read(f"{root}/t") == PACKED
    assert len(tw.training.load_data(f"{root}/t").test) == 400


@pytest.mark.parametrize(
    ("size", "block_size"),
    [(len(PACKED), 2**20), (len(TEXT) + 1, 2**20), (len(TEXT), 1000)],
    ids=["unpacked unannounced", "cut short", "range ignored"],
)
def test_an_answer_of_the_wrong_length_is_refused(store, size, block_size):
    with (
        serving_one_object(store[0], size, TEXT, cache=io.BlockCache(store[0], block_size)) as path,
        pytest.raises(tw.errors.UnavailableError, match=f"{len(TEXT):,} came"),
    ):
        read(path)


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_busy_or_absent_server_is_unavailable(store):
    once = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    with answering(503) as busy, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url in busy, f"http://127.0.0.1:{closed.getsockname()[1]}":
            filesystem = CLIENTS["s3"](url, **once)
            filesystem.client.retries = 1
            with (
                io.register_filesystem("s3", filesystem, replace=True),
                pytest.raises(tw.errors.UnavailableError),
            ):
                io.exists(f"s3://{BUCKET}/f")


@pytest.mark.parametrize(("status", "code"), [(401, "UNAUTHENTICATED"), (403, "PERMISSION_DENIED")])
def test_a_refusal_is_not_taken_for_absence(store, status, code, metrics):
    scheme = store[0]
    with (
        answering(status) as url,
        io.register_filesystem(scheme, CLIENTS[scheme](url), replace=True),
        pytest.raises(tw.errors.OpError, match=f"{BUCKET}/f"),
    ):
        io.exists(f"{scheme}://{BUCKET}/f")
    metrics.assert_delta("/tapewatch/file/errors", 1, scheme=scheme, operation="exists", code=code)


@pytest.mark.parametrize(("scheme", "module", "extra"), [("gs", "gcsfs.core", "gcs"), ("s3", "s3fs", "s3")])
def test_a_missing_client_names_its_extra(scheme, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tw.errors.FailedPreconditionError, match=rf"tapewatch\[{extra}\]"):
        CLIENTS[scheme]("http://127.0.0.1:0")


def test_importing_the_runtime_imports_no_client(run_python):
    script = "import sys, tapewatch.runtime; print({'fsspec', 'gcsfs', 's3fs'} & set(sys.modules))"
    assert run_python(script) == "set()"
