"""What is particular to object stores."""

import contextlib
import http.server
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
def answering(status):
    class Handler(http.server.BaseHTTPRequestHandler):
        def refuse(self):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD = refuse

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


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
