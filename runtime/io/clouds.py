"""`gs://` and `s3://`. Their clients are extras, imported on first use."""

import importlib
import os
from typing import Any

from ..errors import Code, FailedPreconditionError, OpError, exception_type_from_error_code
from .block_cache import BlockCache
from .object_store import ObjectStore

_BY_HTTP_STATUS = {
    401: Code.UNAUTHENTICATED, 403: Code.PERMISSION_DENIED, 408: Code.DEADLINE_EXCEEDED, 429: Code.UNAVAILABLE,
    500: Code.UNAVAILABLE, 502: Code.UNAVAILABLE, 503: Code.UNAVAILABLE, 504: Code.UNAVAILABLE,
}  # fmt: skip
# Another process may write at any time, and fsspec would go on answering from its last listing.
_UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}


class GcsFileSystem(ObjectStore):
    """Google Cloud Storage. `options` go to gcsfs, such as `token` and `endpoint_url`."""

    def __init__(self, cache: BlockCache | None = None, **options: Any) -> None:
        if os.environ.get("STORAGE_EMULATOR_HOST", "default") not in ("", "default"):
            options.setdefault("token", "anon")  # An emulator is never sent real credentials.
        # The package's default class asks a second service about each bucket, which emulators lack.
        client = _imported("gcsfs.core", "gs", "gcs").GCSFileSystem(**{**options, **_UNCACHED})
        super().__init__(client, cache or BlockCache("gs"))

    def classify(self, error: Exception) -> OpError | None:
        from gcsfs.retry import ChecksumError, HttpError, is_retriable  # type: ignore[import-untyped]
        from google.auth.exceptions import GoogleAuthError

        match error:
            case HttpError():
                return _as_status(error, _BY_HTTP_STATUS.get(error.code))
            case GoogleAuthError():
                return _as_status(error, Code.UNAUTHENTICATED)
            case ChecksumError():
                return _as_status(error, Code.DATA_LOSS)
            case OSError() if str(error).startswith("Forbidden"):  # gcsfs gives a 403 no class and no errno.
                return _as_status(error, Code.PERMISSION_DENIED)
        return _as_status(error, Code.UNAVAILABLE if is_retriable(error) else None)


class S3FileSystem(ObjectStore):
    """Amazon S3 and its imitators. `options` go to s3fs, such as `key`, `secret`, `anon` and `endpoint_url`."""

    def __init__(self, cache: BlockCache | None = None, **options: Any) -> None:
        client = _imported("s3fs", "s3", "s3").S3FileSystem(**{**options, **_UNCACHED})
        super().__init__(client, cache or BlockCache("s3"))

    def classify(self, error: Exception) -> OpError | None:
        from aiohttp import ClientError
        from botocore import exceptions as boto  # type: ignore[import-untyped]

        match error:
            case boto.NoCredentialsError() | boto.PartialCredentialsError():
                return _as_status(error, Code.UNAUTHENTICATED)
            case boto.ParamValidationError():
                return _as_status(error, Code.INVALID_ARGUMENT)
            case boto.ConnectionError() | boto.HTTPClientError() | ClientError():
                return _as_status(error, Code.UNAVAILABLE)
            case OSError(__cause__=boto.ClientError(response=response)):  # s3fs calls a 503 EBUSY, a 401 EIO.
                return _as_status(
                    error, _BY_HTTP_STATUS.get(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
                )
        return None


def _as_status(error: Exception, code: Code | None) -> OpError | None:
    message = " ".join(str(error).split()) or repr(error)
    return None if code is None else exception_type_from_error_code(code)(message)


def _imported(module: str, scheme: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FailedPreconditionError(
            f'{scheme}:// needs tapewatch[{extra}] ({error}); in a clone, run pip install ".[{extra}]"'
        ) from error
