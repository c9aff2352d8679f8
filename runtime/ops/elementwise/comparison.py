"""Comparisons and logic."""

import numpy as np

from ... import dtypes as dt
from ...dtypes import ALL, BOOLS, INEXACT, REALS
from ..families import elementwise

equal = elementwise("Equal", np.equal, dtypes=ALL, arity=2, result=dt.bool)
not_equal = elementwise("NotEqual", np.not_equal, dtypes=ALL, arity=2, result=dt.bool)
less = elementwise("Less", np.less, dtypes=REALS, arity=2, result=dt.bool)
less_equal = elementwise("LessEqual", np.less_equal, dtypes=REALS, arity=2, result=dt.bool)
greater = elementwise("Greater", np.greater, dtypes=REALS, arity=2, result=dt.bool)
greater_equal = elementwise("GreaterEqual", np.greater_equal, dtypes=REALS, arity=2, result=dt.bool)
is_finite = elementwise("IsFinite", np.isfinite, dtypes=INEXACT, result=dt.bool)
is_nan = elementwise("IsNan", np.isnan, dtypes=INEXACT, result=dt.bool)
is_inf = elementwise("IsInf", np.isinf, dtypes=INEXACT, result=dt.bool)

logical_and = elementwise("LogicalAnd", np.logical_and, dtypes=BOOLS, arity=2)
logical_or = elementwise("LogicalOr", np.logical_or, dtypes=BOOLS, arity=2)
logical_xor = elementwise("LogicalXor", np.logical_xor, dtypes=BOOLS, arity=2)
logical_not = elementwise("LogicalNot", np.logical_not, dtypes=BOOLS)
