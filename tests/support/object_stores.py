"""Google Cloud Storage and S3, emulated on loopback, with clients that can reach nothing else."""

import contextlib
import os
import socket
import uuid
from unittest import mock

import pytest

import tapewatch.runtime as tw

BUCKET = "tapewatch-tests"
NO_LOOKUPS = {
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


def gcs_client(url, **options):
    return tw.io.GcsFileSystem(token="anon", project="tests", endpoint_url=url, **options)


def s3_client(url, **options):
    return tw.io.S3FileSystem(
        key="dummy", secret="dummy", endpoint_url=url, client_kwargs={"region_name": "us-east-1"}, **options
    )


CLIENTS = {"gs": gcs_client, "s3": s3_client}


@contextlib.contextmanager
def _gcs_server():
    server_module = pytest.importorskip("gcp_storage_emulator.server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with server_module.create_server("127.0.0.1", port, in_memory=True, default_bucket=BUCKET):
        yield f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def _s3_server():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        s3_client(url).client.call_s3("create_bucket", Bucket=BUCKET)
        yield url
    finally:
        server.stop()


@contextlib.contextmanager
def emulated(scheme):
    """Serves `scheme://` from an emulator that has one bucket, and gives the emulator's URL."""
    with (
        mock.patch.dict(os.environ, NO_LOOKUPS),
        {"gs": _gcs_server, "s3": _s3_server}[scheme]() as url,
        tw.io.register_filesystem(scheme, CLIENTS[scheme](url), replace=True),
    ):
        yield url


def fresh_folder(scheme):
    folder = f"{scheme}://{BUCKET}/{uuid.uuid4().hex}"
    tw.io.create_dirs(folder)
    return folder


def write(path, data):
    with tw.io.open_writable(path) as file:
        file.append(data)
    return path


def read(path):
    with tw.io.open_random_access(path) as file:
        return file.read(0, file.size())
