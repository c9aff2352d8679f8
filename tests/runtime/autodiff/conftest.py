import pytest


@pytest.fixture(params=["tapewatch.runtime", "tensorflow"])
def tf(request):
    """Runs a test on TensorFlow too, which so vouches for the expected values."""
    return pytest.importorskip(request.param)
