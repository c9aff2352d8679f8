"""Rules for branches, loops, variables, checks and random numbers."""

import functools
from collections.abc import Sequence
from typing import Any

from ... import dtypes as dt
from ...core._tensor import Tensor
from ...core.conversion import constant
from ...ops.elementwise.arithmetic import cast
from ...ops.extremes import reduce_all
from ...ops.shaping import reshape
from ...shapes import TensorShape, TensorSpec
from ..graph import Graph
from .writer import RULES, ints, raw, rule, writer

RULES["IdentityN"] = lambda *values: values
RULES["GradientSite"] = lambda *values, op_type: values
RULES["CustomGradient"] = lambda *values, count, backward: values[:count]
RULES["EnsureShape"] = lambda x, shape: raw("EnsureShape", x, shape=TensorShape(shape))


@rule("ReadVariableOp", "VarHandleOp")
def _frozen(variable: Any) -> Tensor:
    return writer().edge(variable)


def _keep_last_node() -> None:
    writer().checks.append(writer().nodes[-1].name)
    writer().is_stateful = True


@rule("CheckNumerics")
def _check_numerics(x: Tensor, message: str) -> Tensor:
    y = raw("CheckNumerics", x, message=message)
    _keep_last_node()
    return y


@rule("Assert")
def _assert(condition: Tensor, *data: Tensor, template: Any, summarize: int) -> tuple[()]:
    raw("Assert", reduce_all(condition), data or [condition], summarize=summarize)
    _keep_last_node()
    return ()


@rule("Recorded")
def _recorded(*values: Tensor, body: Graph, ports: Any) -> list[Tensor]:
    """The last output stands for a tape. Only a Pullback reads it, and that is refused."""
    return [*writer().replay(body, values[: len(body.inputs)]), constant(0, dt.int64)]


@rule("If")
def _if(pred: Tensor, *values: Tensor, then_branch: Graph, else_branch: Graph) -> Any:
    """In TensorFlow both branches take all the inputs."""

    def branch(graph: Graph, own: slice) -> Any:
        specs = [x.spec for x in (*then_branch.inputs, *else_branch.inputs)]
        return writer().function(graph.name, specs, lambda *inputs: writer().replay(graph, inputs[own]))

    split = len(then_branch.inputs)
    branches = {
        "then_branch": branch(then_branch, slice(split)),
        "else_branch": branch(else_branch, slice(split, None)),
    }
    outputs = raw(
        "If", reshape(pred, ()), values, Tout=[y.spec.dtype for y in then_branch.outputs], **branches
    )
    if then_branch.is_stateful or else_branch.is_stateful:
        _keep_last_node()
    return outputs


@rule("While")
def _while(limit: Tensor, *values: Tensor, cond: Graph, body: Graph) -> Any:
    """In TensorFlow the loop also carries what its functions capture, and here the iterations that are left."""
    count, split = len(body.outputs), len(cond.inputs)
    carried = [x.spec for x in (*body.inputs[:count], *cond.inputs[count:], *body.inputs[count:])]
    specs = [TensorSpec((), dt.int64), *carried]

    def test(left: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        return [(left > 0) & reshape(writer().replay(cond, inputs[:split])[0], ())]

    def advance(left: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        return [left - 1, *writer().replay(body, [*inputs[:count], *inputs[split:]]), *inputs[count:]]

    functions = {
        "cond": writer().function("cond", specs, test),
        "body": writer().function("body", specs, advance),
    }
    outputs = writer().add("While", [[cast(limit, dt.int64), *values]], specs, functions)
    if cond.is_stateful or body.is_stateful:
        _keep_last_node()
    return outputs[1 : 1 + count]


def _random(op_type: str, *inputs: Any, **attrs: Any) -> Any:
    writer().is_stateful = True
    return raw(op_type, *inputs, **attrs)


def _sampler(op_type: str, shape: Any, dtype: dt.DType, **stream: Any) -> Any:
    return _random(op_type, ints(shape), dtype=dtype)


for _name in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal"):
    RULES[_name] = functools.partial(_sampler, _name)
RULES["RandomShuffle"] = lambda x, **stream: _random("RandomShuffle", x)


@rule("RandomUniformInt")
def _random_ints(shape: Any, dtype: dt.DType, minval: Any, maxval: Any, **stream: Any) -> Tensor:
    """`maxval` may be one past what the dtype holds."""
    bounds = [ints(min(n, dt.int64.max) if type(n) is int else n, dt.int64) for n in (minval, maxval)]
    return cast(
        _random("RandomUniformInt", ints(shape), *bounds, like=writer().expected[0].with_dtype(dt.int64)),
        dtype,
    )


@rule("Multinomial")
def _multinomial(logits: Tensor, num_samples: Any, dtype: dt.DType, **stream: Any) -> Any:
    return _random("Multinomial", logits, ints(num_samples), output_dtype=dtype)
