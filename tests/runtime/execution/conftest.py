import threading

import pytest


class Gate:
    """An op that holds up its executor until `open`, so that a test decides what is queued behind it."""

    def __init__(self, new_op):
        self._reached, self._opened, self._error = threading.Event(), threading.Event(), None
        self._op = new_op("Gate", kernel=self._kernel)

    def __call__(self, x):
        """Submits the op, and returns once its kernel is running."""
        y = self._op(x)
        assert self._reached.wait(10)
        return y

    def open(self, error=None):
        """Lets the kernel return its input or, given a class, raise that."""
        self._error = error
        self._opened.set()

    def _kernel(self, x):
        self._reached.set()
        assert self._opened.wait(10)
        if self._error is not None:
            raise self._error("at the gate")
        return x


@pytest.fixture
def gate(new_op):
    return Gate(new_op)


@pytest.fixture
def executor_metrics(metrics):
    """Reads how far each executor metric has moved, leaving out those that have not."""

    def read():
        names = ["queue_depth", "queue_wait", "errors", "discarded_nodes", "cancelled_nodes"]
        return {name: delta for name in names if (delta := metrics.delta(f"/tapewatch/executor/{name}"))}

    return read
