from collections import Counter
from functools import partialmethod

import jax
import pytest

import tapewatch.runtime as tw


@pytest.fixture(autouse=True)
def _quick_compilations():
    """These tests run each executable only a few times, so optimizing its machine code would take most of theirs."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def _older_code_generator(monkeypatch):
    """XLA's older generator of CPU code compiles four times as fast, and is given the same lowered module."""
    options = {"xla_cpu_use_fusion_emitters": False}
    monkeypatch.setattr(jax.stages.Lowered, "compile", partialmethod(jax.stages.Lowered.compile, options))


@pytest.fixture(params=["XLA_CPU:0", pytest.param("GPU:0", marks=pytest.mark.gpu)])
def device(request, registry):
    """The name of the device under test, in a context of the test's own."""
    with tw.Context(registry):
        yield request.param
        tw.experimental.sync_devices()


@pytest.fixture
def read(registry):
    """`read(name, **labels)` sums the series of a metric that have those labels, once the device is done."""

    def read(name, by=None, **labels):
        tw.experimental.sync_devices()
        name = f"/tapewatch/{name}"
        found = registry.collect_metrics(names=[name]).point_set_map.get(name)
        points = [p for p in (found.points if found else ()) if labels.items() <= p.labels.items()]
        if by is not None:
            totals = Counter()
            for point in points:
                totals[tuple(point.labels[label] for label in by)] += point.value
            return dict(+totals)
        return sum(p.value for p in points)

    return read
