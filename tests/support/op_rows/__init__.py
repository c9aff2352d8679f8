"""The table behind the op suite. Each module of this package lists its family's rows in `ROWS`.

Row(
    "Sum",
    call=tw.reduce_sum,
    oracle=lambda x, axis=None: ...,
    cases=[case(x(2, 3), axis=1), case(x()), case(x(0, 3))],
    refuses=[bad(x(2, 3), axis=2, says="axis 2 is out of range for shape (2, 3)")],
)
"""

import dataclasses
import functools
import importlib
import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy as np

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt


@dataclasses.dataclass(frozen=True)
class Input:
    """How to make one argument. Without a `dtype` it takes the one under test."""

    make: Callable[[np.random.Generator, tw.DType], Any]
    dtype: tw.DType | None = None
    variable: bool = False


def x(*shape, low=-2, high=2, dtype=None):
    """Random values from `low` to `high`, both included. Complex ones get a small imaginary part."""

    def make(random, dtype):
        if dtype.is_bool:
            return random.random(shape) < 0.5
        if dtype.is_integer:
            return random.integers(max(math.ceil(low), dtype.min), math.floor(high), shape, endpoint=True)
        values = random.uniform(low, high, shape)
        return values + 1j * random.uniform(-0.5, 0.5, shape) if dtype.is_complex else values

    return Input(make, dtype)


def given(values, dtype=None):
    """Exactly these values."""
    return Input(lambda random, dtype: values, dtype)


def ints(values):
    """An int32 tensor, such as indices or a shape. While tracing, its values are not known."""
    return given(values, tw.int32)


def variable(initial):
    """The same values in a fresh variable."""
    return dataclasses.replace(initial, variable=True)


@dataclasses.dataclass(frozen=True)
class Case:
    inputs: tuple[Input, ...]
    keywords: Mapping[str, Any]
    only: Set[tw.DType]
    smooth: bool
    says: str = ""

    def arrays(self, dtype):
        """The same values at every call."""
        random = np.random.default_rng(0)
        dtypes = [spec.dtype or dtype for spec in self.inputs]
        return [
            np.asarray(spec.make(random, t)).astype(t.dtype)
            for spec, t in zip(self.inputs, dtypes, strict=True)
        ]

    def tensors(self, dtype, convert=tw.constant):
        pairs = zip(self.inputs, self.arrays(dtype), strict=True)
        return [tw.Variable(array) if spec.variable else convert(array) for spec, array in pairs]


def case(*inputs, only=dt.ALL, smooth=True, **keywords):
    """Arguments for a row's call and its oracle.

    `only` narrows the dtypes. `smooth=False` keeps finite differences away from a kink, a tie or an infinity.
    """
    return Case(inputs, keywords, only, smooth)


def bad(*inputs, says, only=dt.ALL, **keywords):
    """Arguments that the op must refuse as INVALID_ARGUMENT, with `says` in the message."""
    return Case(inputs, keywords, only, False, says)


@dataclasses.dataclass(frozen=True)
class Row:
    op: str
    """The op type that each case must run."""
    call: Callable[..., Any]
    """`call(*tensors, **keywords)` gives a tensor, or a list of them."""
    oracle: Callable[..., Any] | None
    """`oracle(*arrays, **keywords)` gives an array, or a list of them. Numbers come widened to 64 bits."""
    cases: Sequence[Case]
    """Include scalars, empty tensors and broadcasts where the op has them. The suite adds strided layouts."""
    refuses: Sequence[Case] = ()
    dtypes: Set[tw.DType] | None = None
    """The dtypes under test. By default, all that the op declares."""
    result: tw.DType | Callable[..., tw.DType] | None = None
    """The outputs' dtype, or `result(dtype, **keywords)`, where it is not the one under test."""
    runs: Mapping[str, int] | None = None
    """Every op that the first case runs, and how often, where that is not just `op` once."""
    check: Callable[..., None] | None = None
    """For random ops, in place of an oracle: `check(output, *arrays, **keywords)` asserts what must hold."""
    derivatives: bool = True
    """False for a differentiable op whose derivatives finite differences cannot judge."""
    needs: str = ""
    """What the call must know of its inputs to be traced: nothing, their "rank" or their "shape"."""
    sized_by_values: bool = False
    """Whether the output's shape may be unknown although the inputs' shapes are known."""
    label: str = ""
    """Tells apart several rows of one op."""

    @property
    def name(self):
        return f"{self.op}-{self.label}" if self.label else self.op

    @property
    def definition(self):
        return tw.registered_ops()[self.op].definition

    def function(self, case):
        """The case as a plain function of tensors, which gives a list of tensors."""

        def function(*tensors):
            result = self.call(*tensors, **case.keywords)
            return list(result) if isinstance(result, list | tuple) else [result]

        return function

    def dtypes_of(self, case):
        """Those to try the case in, with the most precise floating-point one first."""
        allowed = (self.dtypes or self.definition.dtypes) & case.only
        return sorted(allowed, key=lambda t: ("fciub".index(dt.kind_of(t.dtype)), -t.size, t.name))

    def assert_right(self, case, dtype, outputs):
        """Compares what `function(case)` gave for `case.tensors(dtype)` with the oracle."""
        arrays = [_widened(array) for array in case.arrays(dtype)]
        kind = self.result(dtype, **case.keywords) if callable(self.result) else self.result or dtype
        where = f"{self.name}, {dtype.name}, shapes {[a.shape for a in arrays]}, {dict(case.keywords)}"
        assert [y.dtype for y in outputs] == [kind] * len(outputs), where
        if self.oracle is None:
            self.check(*[np.array(y) for y in outputs], *arrays, **case.keywords)
            return
        with np.errstate(all="ignore"):
            expected = self.oracle(*arrays, **case.keywords)
            expected = [
                np.asarray(e).astype(kind.dtype) for e in (expected if type(expected) is list else [expected])
            ]
        assert [tuple(y.shape) for y in outputs] == [e.shape for e in expected], where
        for y, e in zip(outputs, expected, strict=True):
            assert_close(y, e, where, tolerance_of(dtype, kind))


def _widened(array):
    wide = {"f": np.float64, "c": np.complex128, "i": np.int64, "u": np.int64, "b": bool}
    return array.astype(wide[dt.kind_of(array.dtype)])


def tolerance_of(*dtypes):
    """Relative and absolute, for a result that has been through these dtypes."""
    if any(t is dt.bfloat16 for t in dtypes):
        return 3e-2
    sizes = [t.real_dtype.size for t in dtypes if t in dt.DIFFERENTIABLE]
    return {2: 4e-3, 4: 2e-5, 8: 1e-11}[min(sizes)] if sizes else 0


def assert_close(actual, expected, where, tolerance):
    actual, expected = np.array(actual), np.array(expected)
    assert actual.shape == expected.shape, where
    if not np.array_equal(actual, expected):
        exact = dt.kind_of(actual.dtype) not in "fc"
        assert not exact, f"{where}: {actual} is not {expected}"
        if actual.dtype == dt.bfloat16.dtype:  # NumPy's testing does not know it for a float.
            actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=where)


def raw(op_type):
    """An op that has no public function, such as a gradient's."""
    return tw.registered_ops()[op_type]


def each(formula):
    """An oracle that applies a formula on Python numbers to every element, with broadcasting."""

    def oracle(*arrays, **keywords):
        arrays = np.broadcast_arrays(*arrays)
        values = [
            formula(*numbers, **keywords)
            for numbers in zip(*(a.ravel().tolist() for a in arrays), strict=True)
        ]
        return np.reshape(values, arrays[0].shape)

    return oracle


def build(shape, element):
    """For oracles: the array that has `element(index)` at each index."""
    shape = tuple(map(int, shape))
    return np.reshape([element(at) for at in np.ndindex(shape)], shape)


def transposed(linear, shape, g):
    """For the oracles of gradient ops: `g` pulled back through a linear function of arrays of that shape."""
    return build(shape, lambda at: np.sum(g * linear(build(shape, lambda other: float(other == at)))))


def unary(op, call, formula, *more, low=-2, high=2, **fields):
    """The row of an elementwise op, from a formula on Python numbers. `more` adds cases."""
    cases = [case(x(*shape, low=low, high=high)) for shape in [(3, 4), (), (0, 3)]]
    return Row(op, call, each(formula), [*cases, *more], **fields)


def binary(op, call, formula, *more, left=(-2, 2), right=(-2, 2), refuses=(), **fields):
    """Likewise for two inputs that broadcast. `left` and `right` bound their values."""

    def pair(first, second):
        return x(*first, low=left[0], high=left[1]), x(*second, low=right[0], high=right[1])

    shapes = [((3, 4), (3, 4)), ((2, 1, 3), (4, 1)), ((), (3,)), ((), ()), ((0, 3), (1,))]
    mismatch = bad(*pair((2, 3), (4,)), says="shapes (2, 3) and (4,) cannot be broadcast")
    return Row(
        op, call, each(formula), [*(case(*pair(*s)) for s in shapes), *more], [mismatch, *refuses], **fields
    )


@functools.cache
def all_rows():
    modules = [
        importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)
    ]
    return [row for module in modules for row in module.ROWS]
