"""Every op and its derivatives in single precision against double, on the cases in `support.op_accuracy`."""

import functools

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.op_accuracy import ACCURACY, LONG, hard_cases
from support.op_rows import all_rows
from tapewatch.runtime import dtypes as dt

TOLERANCE = 1e-5
"""Relative to the largest value of a result."""
WIDER = {tw.float32: tw.float64, tw.complex64: tw.complex128}


def test_every_row_has_hard_cases_or_says_why_not():
    assert set(ACCURACY) == {row.name for row in all_rows()}
    assert all(ACCURACY.values())


@functools.lru_cache(maxsize=16)
def coin_flips(seed, shape):
    return np.random.default_rng(seed).integers(0, 2, shape).astype(np.int8)


def weights_like(tensors):
    """Two values only, so that a sum of them drifts as a constant's does.

    They lean toward the high values of `two_levels` and differ between tensors, so that a derivative does not cancel.
    """
    weights = []
    for at, tensor in enumerate(tensors, 1):
        is_high = coin_flips(0, tuple(tensor.shape)) | coin_flips(at, tuple(tensor.shape))
        weights.append(np.asarray(np.float32([0.1, 0.2]) / at, tensor.dtype.dtype).take(is_high))
    return list(map(tw.constant, weights))


def results(row, case, arrays):
    """The outputs, their tangents and the inputs' gradients, each under a name."""
    pairs = zip(case.inputs, arrays, strict=True)
    tensors = [tw.Variable(array) if spec.variable else tw.constant(array) for spec, array in pairs]
    sources = [x for x in tensors if x.dtype in dt.INEXACT]
    if not (row.derivatives and row.definition.differentiable and sources):
        return {"output": row.function(case)(*tensors)}
    with tw.autodiff.ForwardAccumulator(sources, weights_like(sources)) as forward, tw.GradientTape() as tape:
        tape.watch(sources)
        outputs = row.function(case)(*tensors)
    targets = [y for y in outputs if y.dtype in dt.INEXACT]
    gradients = tape.gradient(targets, sources, weights_like(targets), "zero")
    return {"output": outputs, "tangent": forward.jvp(targets, "zero"), "gradient": gradients}


def relative_error(single, double):
    """Only values that single precision can hold count. Below its smallest normal number, digits go in any case."""
    single, double = single._value(), double._value()
    if single.dtype.kind not in "fc":
        return float(not np.array_equal(single, double))
    limits = np.finfo(np.float16 if single.dtype == np.float16 else np.float32)
    with np.errstate(all="ignore"):
        size = np.abs(double)
        if not (held := size < limits.max).all():
            if np.isfinite(single[size / 2 > limits.max]).any():
                return np.inf
            single, double, size = single[held], double[held], size[held]
        scale = max(size.max(initial=0), float(limits.tiny) / TOLERANCE)
        return np.abs(single - double).max(initial=0) / scale


def is_long(case):
    """These run in complex64 too. At the ends of its range, complex arithmetic has the limits of NumPy's."""
    return any(array.size >= LONG for array in case.arrays(tw.float32))


def errors_in(row, case, dtype):
    arrays = case.arrays(dtype)
    wide = [a.astype(WIDER[dtype].dtype) if a.dtype == dtype.dtype else a for a in arrays]
    single, double = results(row, case, arrays), results(row, case, wide)
    for what in single:
        for at, pair in enumerate(zip(single[what], double[what], strict=True)):
            yield f"{what} {at}", relative_error(*pair)


@pytest.mark.parametrize(
    "row", [row for row in all_rows() if isinstance(ACCURACY.get(row.name), list)], ids=lambda row: row.name
)
def test_single_precision_agrees_with_double(row):
    errors = {}
    for number, case in enumerate(hard_cases(row)):
        dtypes = [dtype for dtype in WIDER if dtype in row.dtypes_of(case)]
        for dtype in dtypes if is_long(case) else dtypes[:1]:
            errors |= {f"case {number}, {dtype.name}, {what}": e for what, e in errors_in(row, case, dtype)}
    assert errors
    assert not {where: f"{error:.0e}" for where, error in errors.items() if not error <= TOLERANCE}
