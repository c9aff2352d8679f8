import pytest

from tapewatch.runtime.backends.cpu.native import _paths, _threads


@pytest.fixture(params=_paths.available())
def path(request):
    """Runs a test once for each instruction set that this processor has."""
    before = _paths.current()
    _paths.use(request.param)
    yield request.param
    _paths.use(before)


@pytest.fixture
def set_threads():
    before = _threads.count()
    yield _threads.set_count
    _threads.set_count(before)
