"""What surrounds every file operation: its metrics, then its faults, and the wording of its errors."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from ...monitoring import CollectionRegistry, catalogue
from ..execution.context import Context
from .status import code_of, explained


class Meters:
    def __init__(self, registry: CollectionRegistry) -> None:
        self.operations = catalogue.FILE_OPERATIONS.on(registry)
        self.duration = catalogue.FILE_DURATION.on(registry)
        self.bytes = catalogue.FILE_BYTES.on(registry)
        self.errors = catalogue.FILE_ERRORS.on(registry)
        self.cache_hits = catalogue.FILE_CACHE_HITS.on(registry)
        self.cache_misses = catalogue.FILE_CACHE_MISSES.on(registry)
        self.cache_evictions = catalogue.FILE_CACHE_EVICTIONS.on(registry)


_meters: WeakKeyDictionary[Context, Meters] = WeakKeyDictionary()


def meters(context: Context) -> Meters:
    return _meters.get(context) or _meters.setdefault(context, Meters(context.registry))


@contextmanager
def measured(context: Context, scheme: str, operation: str, *paths: str) -> Iterator[None]:
    cells = meters(context)
    cells.operations.get_cell(scheme, operation).increase_by(1)
    start = time.perf_counter()
    try:
        for injection in context._faults.choose_for_file(operation, paths):
            injection.before()
        yield
    except Exception as error:
        cells.errors.get_cell(scheme, operation, code_of(error).name).increase_by(1)
        failure = explained(error, f"{operation} {' to '.join(path or repr(path) for path in paths)}".strip())
        if failure is error:
            raise
        raise failure from error
    finally:
        cells.duration.get_cell(scheme, operation).add(time.perf_counter() - start)
