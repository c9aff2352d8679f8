"""Comparisons and logic."""

import numpy as np

from ... import dtypes as dt
from ...core._dispatch import Op
from ...dtypes import ALL, BOOLS, INEXACT, REALS
from ..families import elementwise

equal: Op = elementwise("Equal", np.equal, dtypes=ALL, arity=2, result=dt.bool)
not_equal: Op = elementwise("NotEqual", np.not_equal, dtypes=ALL, arity=2, result=dt.bool)
less: Op = elementwise("Less", np.less, dtypes=REALS, arity=2, result=dt.bool)
less_equal: Op = elementwise("LessEqual", np.less_equal, dtypes=REALS, arity=2, result=dt.bool)
greater: Op = elementwise("Greater", np.greater, dtypes=REALS, arity=2, result=dt.bool)
greater_equal: Op = elementwise("GreaterEqual", np.greater_equal, dtypes=REALS, arity=2, result=dt.bool)
is_finite = elementwise("IsFinite", np.isfinite, dtypes=INEXACT, result=dt.bool)
is_nan = elementwise("IsNan", np.isnan, dtypes=INEXACT, result=dt.bool)
is_inf = elementwise("IsInf", np.isinf, dtypes=INEXACT, result=dt.bool)

logical_and: Op = elementwise("LogicalAnd", np.logical_and, dtypes=BOOLS, arity=2)
logical_or: Op = elementwise("LogicalOr", np.logical_or, dtypes=BOOLS, arity=2)
logical_xor: Op = elementwise("LogicalXor", np.logical_xor, dtypes=BOOLS, arity=2)
logical_not: Op = elementwise("LogicalNot", np.logical_not, dtypes=BOOLS)
