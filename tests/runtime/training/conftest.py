import pytest

import tapewatch.runtime as tw


@pytest.fixture(scope="module")
def digits():
    return tw.training.load_digits()


@pytest.fixture
def seeded_context(registry):
    with tw.Context(registry):
        tw.random.set_seed(0)
        yield
