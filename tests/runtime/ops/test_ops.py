"""Every built-in op against its rows in `support.op_rows`."""

import subprocess
import sys

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.op_rows import all_rows, assert_close, tolerance_of
from support.veil import Veil, unveiled, veiled
from tapewatch.runtime import dtypes as dt
from tapewatch.runtime.autodiff import ForwardAccumulator, check_gradients

EXECUTIONS, DURATION, ERRORS = (f"/tapewatch/op/{name}" for name in ("executions", "duration", "errors"))

pytestmark = pytest.mark.filterwarnings("error")


def rows(wanted=lambda row: True):
    return pytest.mark.parametrize(
        "row", [row for row in all_rows() if wanted(row)], ids=lambda row: row.name
    )


def run(row, case, tensors):
    tw.random.set_seed(0)
    return row.function(case)(*tensors)


def has_derivatives(row):
    inexact = any(set(row.dtypes_of(case)) & dt.INEXACT for case in row.cases)
    return row.derivatives and row.definition.differentiable and inexact


def inexact(tensors):
    return [tensor for tensor in tensors if tensor.dtype in dt.DIFFERENTIABLE]


def with_derivatives(row, case, tensors):
    """The outputs and, for a differentiable row, their derivatives in both modes along fixed directions."""
    sources = inexact(tensors)
    if not (has_derivatives(row) and case.smooth and sources):
        return run(row, case, tensors)
    with ForwardAccumulator(sources, [x * x for x in sources]) as forward, tw.GradientTape() as tape:
        tape.watch(sources)
        outputs = run(row, case, tensors)
    targets = inexact(outputs)
    gradients = tape.gradient(targets, sources, targets, unconnected_gradients="zero")
    return [*outputs, *forward.jvp(targets, "zero"), *gradients]


@pytest.fixture(autouse=True)
def _own_context(registry):
    """With a random state of its own, and a registry that is quick to read since it holds only this test's ops."""
    with tw.Context(registry):
        yield


def test_every_built_in_op_has_a_row():
    # Other tests register ops of their own in this process.
    listing = "import tapewatch.runtime as tw; print(*tw.registered_ops())"
    built_in = subprocess.run(
        [sys.executable, "-P", "-c", listing], capture_output=True, text=True, check=True
    )
    assert set(built_in.stdout.split()) == {row.op for row in all_rows()}


@rows()
def test_values_match_the_oracle_in_every_dtype(row):
    for case in row.cases:
        assert row.dtypes_of(case)
        for dtype in row.dtypes_of(case):
            row.assert_right(case, dtype, run(row, case, case.tensors(dtype)))


def transposed(array):
    return tw.transpose(tw.constant(array.T))


def stepping_backward(array):
    index = (slice(None, None, -2),) * array.ndim
    spread = np.zeros([2 * size for size in array.shape], array.dtype)
    spread[index] = array
    return tw.constant(spread)[index]


@rows(lambda row: any(case.inputs for case in row.cases))
def test_memory_layout_changes_nothing(row):
    for case in row.cases:
        for dtype in [t for t in row.dtypes_of(case) if t in dt.FLOATS] or row.dtypes_of(case)[:1]:
            expected = with_derivatives(row, case, case.tensors(dtype))
            for layout in (transposed, stepping_backward):
                actual = with_derivatives(row, case, case.tensors(dtype, layout))
                for a, e in zip(actual, expected, strict=True):
                    assert_close(
                        a, e, f"{layout.__name__}: {case.keywords}", 10 * tolerance_of(dtype, a.dtype)
                    )


def partial_knowledge(row, shapes):
    """What a trace might know of the inputs' shapes."""
    if row.needs == "shape":
        return []
    views = [[(None, *shape[1:])[: len(shape)] for shape in shapes]]
    for blur in [lambda shape: (None,) * len(shape)] + [lambda shape: None] * (row.needs != "rank"):
        views.append([blur(shape) for shape in shapes])
        views += [[*shapes[:at], blur(shapes[at]), *shapes[at + 1 :]] for at in range(len(shapes))]
    return list(dict.fromkeys(map(tuple, views)))


def run_veiled(function, row, case, dtype, view):
    pairs = zip(case.tensors(dtype), view, strict=True)
    tensors = [x if isinstance(x, tw.Variable) else veiled(x, dims) for x, dims in pairs]
    with Veil() as veil:
        return function(row, case, tensors), veil.calls


@rows()
def test_known_input_shapes_give_known_output_shapes(row):
    for case in row.cases:
        dtype = row.dtypes_of(case)[0]
        outputs, calls = run_veiled(run, row, case, dtype, [a.shape for a in case.arrays(dtype)])
        assert row.op in [call.op.name for call in calls]
        assert row.sized_by_values or all(y.shape.is_fully_defined() for y in outputs), (
            case.keywords,
            outputs,
        )
        row.assert_right(case, dtype, [unveiled(y) for y in outputs])


@rows(lambda row: row.needs != "shape")
def test_shape_rules_and_derivatives_work_with_sizes_and_ranks_unknown(row):
    for case in row.cases:
        dtype = row.dtypes_of(case)[0]
        expected = with_derivatives(row, case, case.tensors(dtype))
        for view in partial_knowledge(row, [a.shape for a in case.arrays(dtype)]):
            actual, _ = run_veiled(with_derivatives, row, case, dtype, view)
            for a, e in zip(actual, expected, strict=True):
                assert_close(unveiled(a), e, f"{view}: {case.keywords}", tolerance_of(dtype, a.dtype))


@rows(has_derivatives)
def test_first_and_second_derivatives_match_finite_differences_in_both_modes(row):
    checked = 0
    for dtype, cases in ((tw.float64, row.cases), (tw.complex128, row.cases[:2])):
        for case in cases:
            if case.smooth and dtype in row.dtypes_of(case):
                tensors = case.tensors(dtype)
                order = 2 if all(0 not in tensor.shape for tensor in tensors) else 1
                check_gradients(lambda *xs, case=case: run(row, case, xs), tensors, order=order)
                checked += 1
    assert checked


@rows(lambda row: has_derivatives(row) and tw.float32 in row.dtypes_of(row.cases[0]))
def test_single_precision_derivatives_match_double(row):
    for case in row.cases:
        if case.smooth and dt.FLOATS.issubset(row.dtypes_of(case)):
            single, double = (with_derivatives(row, case, case.tensors(t)) for t in (tw.float32, tw.float64))
            for a, e in zip(single, double, strict=True):
                assert_close(a, e, f"{case.keywords}", 1e-3)


@rows(lambda row: not row.definition.differentiable and row.runs is None and row.cases[0].inputs)
def test_an_op_without_derivatives_gives_constants(row):
    case = row.cases[0]
    tensors = case.tensors(row.dtypes_of(case)[0])
    with ForwardAccumulator(inexact(tensors), inexact(tensors)) as forward, tw.GradientTape() as tape:
        tape.watch(inexact(tensors))
        outputs = run(row, case, tensors)
    assert all(g is None for g in [*forward.jvp(outputs), *tape.gradient(outputs, inexact(tensors))])


@rows()
def test_each_execution_is_counted_and_timed_once(row, watched):
    case, runs = row.cases[0], row.runs or {row.op: 1}
    tensors = case.tensors(row.dtypes_of(case)[0])
    watched.reset()
    run(row, case, tensors)
    for op, count in runs.items():
        watched.assert_delta(EXECUTIONS, count, op=op, device="CPU:0")
        watched.assert_samples(DURATION, count=count, op=op, device="CPU:0")
    watched.assert_delta(EXECUTIONS, sum(runs.values()))
    watched.assert_delta(ERRORS, 0)


def assert_counted_as_invalid(watched, op, count):
    watched.assert_delta(ERRORS, count, op=op, device="CPU:0", code="INVALID_ARGUMENT")
    watched.assert_delta(ERRORS, count)
    watched.assert_delta(EXECUTIONS, count, op=op)


@rows(lambda row: row.refuses)
def test_bad_arguments_are_explained_and_counted_and_do_no_harm(row, watched):
    attempts = [(case, case.tensors(row.dtypes_of(case)[0])) for case in row.refuses]
    watched.reset()
    for case, tensors in attempts:
        with pytest.raises(tw.errors.InvalidArgumentError, match=f"^{row.op}: ") as raised:
            run(row, case, tensors)
        assert case.says in str(raised.value)
    assert_counted_as_invalid(watched, row.op, len(attempts))
    case = row.cases[0]
    dtype = row.dtypes_of(case)[0]
    row.assert_right(case, dtype, run(row, case, case.tensors(dtype)))


def constraints(definition, count):
    declared = list(definition.inputs.values())
    return [declared[min(at, len(declared) - 1)] for at in range(count)]


@rows(lambda row: row.definition.inputs)
def test_undeclared_and_mixed_dtypes_are_refused(row, watched):
    case = row.cases[0]
    with Veil() as veil:
        run(row, case, case.tensors(row.dtypes_of(case)[0]))
    op, inputs, attrs = next(call for call in veil.calls if call.op.name == row.op)
    slots = constraints(row.definition, len(inputs))
    attempts = []
    for at, constraint in enumerate(slots):
        allowed = row.definition.dtypes if constraint == "T" else constraint
        if constraint == "T" and slots.count("T") > 1:
            allowed = {inputs[at].dtype}
        for dtype in dt.ALL - allowed:
            wrong = tw.constant(np.zeros(inputs[at].shape, dtype.dtype))
            attempts.append((dtype, [*inputs[:at], wrong, *inputs[at + 1 :]]))
    watched.reset()
    for dtype, arguments in attempts:
        with pytest.raises(tw.errors.InvalidArgumentError, match=rf"^{row.op}: .*\b{dtype.name}\b"):
            op(*arguments, **attrs)
    assert_counted_as_invalid(watched, row.op, len(attempts))
