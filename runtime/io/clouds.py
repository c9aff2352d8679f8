"""`gs://` and `s3://`. Their clients are extras, imported on first use."""

import errno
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
# By name, as the classes belong to the clients' own dependencies.
_BY_CLASS = {
    "NoCredentialsError": Code.UNAUTHENTICATED,
    "PartialCredentialsError": Code.UNAUTHENTICATED,
    "GoogleAuthError": Code.UNAUTHENTICATED,
    "ChecksumError": Code.DATA_LOSS,
    "ParamValidationError": Code.INVALID_ARGUMENT,
    "ConnectionError": Code.UNAVAILABLE,
    "ClientConnectionError": Code.UNAVAILABLE,
    "ClientPayloadError": Code.UNAVAILABLE,
    "HTTPClientError": Code.UNAVAILABLE,
}
# Another process may write at any time, and fsspec would go on answering from its last listing.
_UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}


class _Cloud(ObjectStore):
    def classify(self, error: Exception) -> OpError | None:
        codes = [_BY_CLASS.get(kind.__name__) for kind in type(error).__mro__]
        response = getattr(error.__cause__, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(error, "code", None)
        code = next(filter(None, codes), _BY_HTTP_STATUS.get(status or 0))
        if code is None or isinstance(error, PermissionError):
            return None
        return exception_type_from_error_code(code)(str(error) or repr(error))


class GcsFileSystem(_Cloud):
    """Google Cloud Storage. `options` go to gcsfs, such as `token` and `endpoint_url`."""

    def __init__(self, cache: BlockCache | None = None, **options: Any) -> None:
        if os.environ.get("STORAGE_EMULATOR_HOST", "default") not in ("", "default"):
            options.setdefault(
                "token", "anon"
            )  # As Google's own clients: an emulator gets no real credentials.
        # The package's default class asks a second service about each bucket, which emulators lack.
        client = _imported("gcsfs.core", "gs", "gcs").GCSFileSystem(**{**options, **_UNCACHED})
        super().__init__(client, cache or BlockCache("gs"))

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return super()._call(method, *arguments, **options)
        except OSError as error:
            if str(error).startswith("Forbidden"):  # The only mark that gcsfs puts on a 403.
                raise PermissionError(errno.EACCES, " ".join(str(error).split())) from error
            raise


class S3FileSystem(_Cloud):
    """Amazon S3 and its imitators. `options` go to s3fs, such as `key`, `secret`, `anon` and `endpoint_url`."""

    def __init__(self, cache: BlockCache | None = None, **options: Any) -> None:
        client = _imported("s3fs", "s3", "s3").S3FileSystem(**{**options, **_UNCACHED})
        super().__init__(client, cache or BlockCache("s3"))


def _imported(module: str, scheme: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FailedPreconditionError(
            f"{scheme}:// needs the {extra} extra ({error}): pip install 'tapewatch[{extra}]'"
        ) from error
