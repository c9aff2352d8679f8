"""What a NodeDef must say of each TensorFlow op that an export uses, apart from the op's own attributes."""

from typing import NamedTuple

# Before the arrow is the attribute that holds each input's dtype, or `_` where that is fixed. After it are the outputs'
# names, by which a FunctionDef refers to them. A star marks a list of one dtype, and brackets one of several.
_OPS = {
    "T -> output": """
        Identity StopGradient Conj Rank MatrixInverse MatrixDeterminant Cholesky Shape Size
        Squeeze CheckNumerics Real Imag MaxPool AvgPool RandomUniform RandomStandardNormal
        TruncatedNormal RandomShuffle EnsureShape
    """,
    "T T -> z": """
        AddV2 Sub Mul RealDiv DivNoNan Equal NotEqual Less LessEqual Greater GreaterEqual
        Maximum Minimum SquaredDifference Pow FloorDiv FloorMod Atan2
    """,
    "T -> y": """
        Neg Exp Log Log1p Sqrt IsFinite IsNan IsInf Sign Abs Square Reciprocal Rsqrt Expm1 Floor
        Ceil Round Tanh Sigmoid Erf Erfc Sin Cos Tan Sinh Cosh Asin Acos Atan Invert ComplexAbs
    """,
    "*T -> sum": "AddN",
    "_ _ -> z": "LogicalAnd LogicalOr",
    "_ -> y": "LogicalNot",
    "_ T T -> output": "SelectV2 Conv2DBackpropInput",
    "T -> index": "Where",
    "T -> activations": "Relu Elu Softplus",
    "Tparams Tindices -> output": "GatherNd",
    "Tindices T Tindices -> output": "ScatterNd",
    "T Tindices T -> output": "TensorScatterUpdate TensorScatterMax TensorScatterMin",
    "T -> sign log_abs_determinant": "LogMatrixDeterminant",
    "T T -> output": "MatrixSolve BatchMatMulV2 BiasAdd Conv2D",
    "T -> q r": "Qr",
    "T -> s u v": "Svd",
    "T -> e v": "SelfAdjointEigV2",
    "T -> y idx": "Unique",
    "T Tk -> values indices": "TopKV2",
    "T Tshape -> output": "Reshape",
    "T Tperm -> y": "Transpose",
    "T Tdim -> output": "ExpandDims",
    "T Tidx -> output": "BroadcastTo Sum Mean Max Min Prod ArgMax ArgMin",
    "T T -> r0 r1": "BroadcastGradientArgs",
    "index_type T -> output": "Fill",
    "SrcT -> y": "Cast",
    "_ Tidx -> output": "Any All",
    "T Tidx -> out": "Cumsum",
    "T Index Index Index -> output": "StridedSlice",
    "Index Index Index Index T -> output": "StridedSliceGrad",
    "T Index Index -> output": "Slice",
    "*T Tidx -> output": "ConcatV2",
    "_ T -> *output": "Split",
    "T Tlen _ -> *output": "SplitV",
    "*T -> output": "Pack Einsum",
    "T -> *output": "Unpack",
    "T T -> product": "MatMul",
    "T Tindex Tindex -> band": "MatrixBandPart",
    "Tparams Tindices Taxis -> output": "GatherV2",
    "TI _ T T -> output": "OneHot",
    "T T -> out": "Complex",
    "T -> softmax": "Softmax",
    "T -> logsoftmax": "LogSoftmax",
    "T _ T -> output": "Conv2DBackpropFilter",
    "T T T -> output": "MaxPoolGrad MaxPoolGradGrad",
    "_ T -> output": "AvgPoolGrad",
    "Tidx Tidx Tidx -> output": "Range",
    "T Tmultiples -> output": "Tile",
    "T Tpaddings -> output": "Pad MirrorPad MirrorPadGrad",
    "T Tpaddings T -> output": "PadV2",
    "T Tout Tout -> output": "RandomUniformInt",
    "T _ -> output": "Multinomial",
    "-> output": "Const Placeholder",
    "_ [T] ->": "Assert",
    "Tcond [Tin] -> *output": "If",
    "[T] -> *output": "While",
}


class Signature(NamedTuple):
    inputs: list[str]
    outputs: list[str]


SIGNATURES = {
    name: Signature(*map(str.split, signature.split("->")))
    for signature, names in _OPS.items()
    for name in names.split()
}
