import subprocess

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.programs import require
from tapewatch.runtime.errors import InvalidArgumentError
from tapewatch.runtime.graph import GraphBuilder


@pytest.fixture(autouse=True)
def _three_cpus(registry):
    with tw.Context(registry, cpus=3):
        yield


def sums(name="sums"):
    builder = GraphBuilder()
    a, b = (builder.placeholder(tw.float32, [], name) for name in ("A.in", "b"))
    first = builder.op("AddV2", "sum").add_input(a, b).finish()
    second = builder.op("AddV2", "sum").add_input(b).add_input(b).finish()
    return builder.to_function([a, b], [first, second], name)


def test_a_built_function_is_called_by_name_and_measured(watched):
    tw.context().functions.add(sums())
    function = tw.context().functions["sums"]
    assert [float(y) for y in function(2, 3)] == [5, 6]
    assert [float(y) for y in function(b=1, a_in=0)] == [1, 2]
    assert (function.input_names, function.output_names) == (["a_in", "b"], ["sum", "sum_1"])
    watched.assert_delta("/tapewatch/function/calls", 2, function="sums")
    watched.assert_delta("/tapewatch/op/executions", 4, op="AddV2")


def test_the_library_takes_the_same_function_again_but_no_other():
    def scaled(factor):
        builder = GraphBuilder("f")
        x = builder.placeholder(tw.float32, [200], "x")
        with builder.as_default():
            y = x * ([1.0] * 199 + [factor])
        return builder.to_function([x], [y])

    library = tw.context().functions
    library.add(scaled(2.0))
    library.add(scaled(2.0))
    with pytest.raises(tw.errors.AlreadyExistsError):
        library.add(scaled(3.0))
    with pytest.raises(tw.errors.NotFoundError, match="Did you mean 'f'"):
        library["F"]
    library.remove("f")
    assert not library


def test_a_function_can_have_a_gradient_function_which_cannot_then_change():
    builder = GraphBuilder("sums_gradient")
    a, b, g, h = inputs = [builder.placeholder(tw.float32, []) for _ in range(4)]
    with builder.as_default():
        gradient = builder.to_function(inputs, [g * b, h * a])
    library = tw.context().functions
    library.add(sums().with_gradient(gradient))
    library.add(sums().with_gradient(gradient))
    with pytest.raises(tw.errors.AlreadyExistsError):
        library.add(sums())
    x, y = tw.Variable(2.0), tw.Variable(3.0)
    with tw.GradientTape() as tape:
        outputs = library["sums"](x, y)
    assert [float(g) for g in tape.gradient(outputs, [x, y])] == [3, 2]


def test_any_value_can_be_an_input_and_outputs_may_repeat_or_be_inputs():
    builder = GraphBuilder()
    with builder.as_default():
        middle = tw.exp(builder.placeholder(tw.float32, []))
        y = middle * 2
    function = builder.to_function([middle], [y, y, middle])
    assert [float(y) for y in function(4)] == [8, 8, 4]
    assert len(set(function.output_names)) == 3


def test_what_cannot_be_a_function_is_refused():
    builder = GraphBuilder()
    x, y = builder.placeholder(tw.float32, [2], "x"), builder.placeholder(tw.float32, [2], "y")
    with builder.as_default():
        total, halves = x + y, tw.split(x, 2)
    with pytest.raises(InvalidArgumentError, match="given twice"):
        builder.to_function([x, x], [x])
    with pytest.raises(InvalidArgumentError, match="placeholder 'y' is needed"):
        builder.to_function([x], [total])
    with pytest.raises(InvalidArgumentError, match="other outputs"):
        builder.to_function([halves[0]], [halves[0]])
    with pytest.raises(tw.errors.UnimplementedError, match="eager tensor"):
        builder.to_function([x], [tw.constant(1.0)])


def test_what_cannot_be_a_node_is_refused():
    builder = GraphBuilder()
    x = builder.placeholder(tw.float32, [2])
    for foreign in (tw.constant(1.0), GraphBuilder().placeholder(tw.float32)):
        with pytest.raises(InvalidArgumentError, match="is not a value of graph"):
            builder.op("Exp").add_input(foreign)
    with pytest.raises(tw.errors.NotFoundError, match="Did you mean 'MatMul'"):
        builder.op("Matmul")
    with pytest.raises(InvalidArgumentError, match="no attribute 'axes'"):
        builder.op("Sum").add_input(x).set_attr("axes", 0).finish()
    with pytest.raises(InvalidArgumentError, match="one dtype"):
        builder.op("AddV2").add_input(x, builder.constant(1)).finish()
    nodes = len(builder.graph.nodes)
    with pytest.raises(InvalidArgumentError, match="a node's name"):
        builder.op("Exp", 'say "hi"').add_input(x).finish()
    assert len(builder.graph.nodes) == nodes
    finished = builder.op("Exp").add_input(x)
    finished.finish()
    with pytest.raises(tw.errors.FailedPreconditionError):
        finished.set_device("CPU:0")


@pytest.mark.parametrize(
    ("a", "b", "product"),
    [
        ([3, 2], [2, 4], (3, 4)),
        ([3, 2], None, (3, None)),
        ([-1, 2], [2, 4], (None, 4)),
        (None, None, (None, None)),
    ],
)
def test_shapes_are_inferred_from_what_is_known(a, b, product):
    builder = GraphBuilder()
    node = (
        builder.op("MatMul").add_input(*(builder.placeholder(tw.float32, dims) for dims in (a, b))).finish()
    )
    assert node.outputs[0].spec.shape == product


def test_constant_operands_count_in_shape_inference():
    builder = GraphBuilder()
    x, sizes = builder.placeholder(tw.float32, [None, 3]), builder.placeholder(tw.int32, [2])
    with builder.as_default():
        assert tw.reshape(x, builder.constant([1, 6])).shape == (1, 6)
        assert tw.fill(builder.constant([1, 1, 6]), 0.0).shape == (1, 1, 6)
        assert tw.zeros(tw.shape(x)).shape == (None, 3)
        assert tw.reshape(x, sizes).shape == (None, None)
        assert tw.reshape(x, builder.placeholder(tw.int32, [None])).shape.rank is None


@pytest.mark.parametrize(
    ("body", "stateful"),
    [
        (lambda x, v: tw.identity(x) + 1, False),
        (lambda x, v: v + x, True),
        (lambda x, v: [v.assign_add(x), x][1], True),
        (lambda x, v: tw.random.uniform([]), True),
        (lambda x, v: tw.debugging.check_numerics(x, "x"), True),
        (lambda x, v: tw.cond(x > 0, lambda: x, lambda: v * 1), True),
        (lambda x, v: tw.cond(x > 0, lambda: x, lambda: -x), False),
    ],
)
def test_statefulness(body, stateful):
    assert (
        tw.function(body).get_concrete_function(tw.TensorSpec([]), tw.Variable(1.0)).graph.is_stateful
        is stateful
    )


def test_colocation_is_a_sorted_set_that_an_attribute_replaces():
    builder = GraphBuilder()
    b, a, c = (builder.constant(1.0, name=name) for name in "bac")

    def negation():
        return builder.op("Neg").add_input(a).colocate_with(b).colocate_with(a).colocate_with(b)

    assert negation().finish().get_attr("_class") == ["loc:@a", "loc:@b"]
    assert negation().set_attr("_class", ["loc:@c"]).finish().get_attr("_class") == ["loc:@c"]
    assert negation().set_attr("_class", []).colocate_with(c.op).finish().get_attr("_class") == ["loc:@c"]
    assert negation().set_attr("_class", []).finish().get_attr("_class") == []


def colocated_chain(last_device=""):
    builder = GraphBuilder()
    x = builder.placeholder(tw.float32, [])
    unused = builder.op("Sqrt", "anchor").add_input(x).set_device("/cpu:2").finish()
    first = builder.op("Exp").add_input(x).colocate_with(unused).finish()
    second = builder.op("Log", "last").add_input(first).colocate_with(first).set_device(last_device).finish()
    return builder.to_function([x], [builder.op("Neg").add_input(second).finish()])


def test_placement_follows_colocation_even_to_a_node_that_never_runs(watched):
    function = colocated_chain()
    function(1.0)
    with tw.GradientTape():
        function(1.0)
    for op, device in [("Exp", "CPU:2"), ("Log", "CPU:2"), ("Neg", "CPU:0")]:
        watched.assert_delta("/tapewatch/op/executions", 2, op=op, device=device)


def test_a_conflict_of_devices_names_both_nodes():
    with pytest.raises(InvalidArgumentError, match="'last' asks for CPU:1 and 'anchor' asks for CPU:2"):
        colocated_chain("CPU:1")


def example_graph(message="finite"):
    w = tw.Variable(np.eye(2, dtype=np.float32), name="w")

    def f(x):
        with tw.device("CPU:1"):
            y = tw.matmul(x, w, transpose_b=True, name="product")
        return tw.cond(tw.reduce_sum(y) > 0, lambda: tw.debugging.check_numerics(y, message), lambda: -y)

    graph = tw.function(f).get_concrete_function(tw.TensorSpec([None, 2])).graph
    graph.name = "f"
    return graph


def test_a_graph_prints_as_a_program():
    assert str(example_graph()).splitlines() == [
        "f(x: float32[?,2]):",
        "    ReadVariableOp: float32[2,2] = ReadVariableOp(variable='w') on CPU:1",
        "    product: float32[?,2] = MatMul(x, ReadVariableOp, transpose_b=True) on CPU:1",
        "    Sum: float32[] = Sum(product)",
        "    Const: float32[] = Const(value=0.)",
        "    Greater: bool[] = Greater(Sum, Const)",
        "    If: float32[?,2] = If(Greater, product, product)",
        "        true_fn(product: float32[?,2]):",
        "            CheckNumerics: float32[?,2] = CheckNumerics(product, message='finite')",
        "            return CheckNumerics",
        "        false_fn(product: float32[?,2]):",
        "            Neg: float32[?,2] = Neg(product)",
        "            return Neg",
        "    return If",
    ]


def test_graphviz_draws_a_graph_whatever_text_is_in_it():
    dot = example_graph('"]; x -> <b>\\').to_dot()
    drawn = subprocess.run([require("dot"), "-Tsvg"], input=dot, capture_output=True, text=True, check=True)
    assert not drawn.stderr
    assert drawn.stdout.count('class="node"') == 7 + 1 + 2 * 3
    assert "&quot;]; x &#45;&gt; &lt;b&gt;" in drawn.stdout
