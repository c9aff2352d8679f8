import pytest

import tapewatch.runtime as tw


@pytest.fixture(scope="session")
def keras():
    return pytest.importorskip("tensorflow").keras


@pytest.fixture(autouse=True)
def _seeded():
    tw.random.set_seed(0)
