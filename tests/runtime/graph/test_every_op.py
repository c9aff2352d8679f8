"""The op suite and the random programs again, traced and optimized."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.op_rows import all_rows
from support.random_programs import generate
from tapewatch.runtime.autodiff import ForwardAccumulator

EXECUTIONS = "/tapewatch/op/executions"

rows = pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name)
passes_off_and_on = pytest.mark.parametrize("off", [True, False], ids=["traced", "optimized"])


@pytest.fixture(autouse=True)
def _own_context(registry):
    with tw.Context(registry):
        yield


def counts(registry):
    points = registry.collect_metrics(names=[EXECUTIONS]).point_set_map[EXECUTIONS].points
    return {point.labels["op"]: point.value for point in points}


def counted(registry, function, *args):
    before = counts(registry)
    result = function(*args)
    return result, {op: n - before.get(op, 0) for op, n in counts(registry).items() if n != before.get(op, 0)}


def assert_identical(actual, expected, where=""):
    for a, e in zip(actual, expected, strict=True):
        assert (a is None) == (e is None), where
        if a is not None:
            np.testing.assert_array_equal(np.array(a), np.array(e), where, strict=True)


def differentiated(function):
    """A function that also gives derivatives in both modes."""

    def with_derivatives(*tensors):
        sources = [x for x in tensors if x.dtype.is_floating or x.dtype.is_complex]
        with ForwardAccumulator(sources, [x * x for x in sources]) as forward, tw.GradientTape() as tape:
            tape.watch(sources)
            outputs = function(*tensors)
        targets = [y for y in outputs if y.dtype.is_floating or y.dtype.is_complex]
        return [*outputs, *forward.jvp(targets), *tape.gradient(targets, sources, targets)]

    return with_derivatives


@rows
@passes_off_and_on
def test_values_match_the_oracle(row, off):
    for case in row.cases:
        dtypes = row.dtypes_of(case)
        for dtype in dict.fromkeys([dtypes[0], dtypes[-1]]):
            tw.random.set_seed(0)
            traced = tw.function(row.function(case), disable_passes=off)
            row.assert_right(case, dtype, traced(*case.tensors(dtype)))


@rows
def test_folding_gives_the_oracles_values(row):
    for case in row.cases:
        dtype = row.dtypes_of(case)[0]
        tensors = case.tensors(dtype)
        tw.random.set_seed(0)
        row.assert_right(case, dtype, tw.function(lambda f=row.function(case), xs=tensors: f(*xs))())  # noqa: B008


@pytest.mark.parametrize("row", [row for row in all_rows() if row.derivatives], ids=lambda row: row.name)
@passes_off_and_on
def test_derivatives_are_the_eager_ones_inside_a_trace_and_through_a_call(row, off):
    for case in row.cases[:3]:
        dtype, function = row.dtypes_of(case)[0], row.function(case)
        results = []
        for variant in (
            differentiated(function),
            tw.function(differentiated(function), disable_passes=off),
            differentiated(tw.function(function, disable_passes=off)),
        ):
            tw.random.set_seed(0)
            results.append(variant(*case.tensors(dtype)))
        for traced in results[1:]:
            for a, e in zip(traced, results[0], strict=True):
                assert (a is None) == (e is None)
                if a is not None:
                    np.testing.assert_allclose(np.array(a), np.array(e), 1e-12, 1e-12, strict=True)


@rows
def test_with_passes_off_the_op_is_counted_as_it_is_eagerly(row, registry):
    case = row.cases[0]
    dtype, function = row.dtypes_of(case)[0], row.function(case)
    _, eager = counted(registry, function, *case.tensors(dtype))
    _, traced = counted(registry, tw.function(function, disable_passes=True), *case.tensors(dtype))
    assert traced[row.op] == eager[row.op]
    assert traced == eager or row.sized_by_values


@pytest.mark.parametrize("seed", range(120))
def test_a_random_program_gives_the_same_values_and_gradients_in_every_mode(seed, registry):
    program = generate(seed, np.float64 if seed % 2 else np.float32)
    function, inputs = program.function(tw), [tw.constant(array) for array in program.inputs]
    expected, eager_counts = counted(registry, differentiated(function), *inputs)
    plain = tw.function(differentiated(function), disable_passes=True)
    actual, traced_counts = counted(registry, plain, *inputs)
    assert_identical(actual, expected, program.source)
    graph = plain.get_concrete_function(*inputs).graph
    if all(y.spec.shape.is_fully_defined() for node in graph.nodes for y in node.outputs):
        assert traced_counts == eager_counts
    assert_identical(differentiated(tw.function(function))(*inputs), expected, program.source)
    optimized = tw.function(differentiated(function))
    actual, optimized_counts = counted(registry, optimized, *inputs)
    assert sum(optimized_counts.values()) <= sum(traced_counts.values())
    tolerance = 1e-12 if seed % 2 else 1e-4  # A dropped op can change a layout, and so the order of a sum.
    for a, e in zip(actual, expected, strict=True):
        assert (a is None) == (e is None), program.source
        if a is not None:
            np.testing.assert_allclose(np.array(a), np.array(e), tolerance, tolerance, err_msg=program.source)
    assert_identical(inputs, program.inputs, "a reused buffer belonged to an input")
