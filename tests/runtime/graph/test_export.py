"""TensorFlow runs exported graphs to the values that tapewatch gives."""

import subprocess
import sys

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.op_rows import all_rows, assert_close
from tapewatch.runtime import nn

REFUSED = ("Assign", "ResourceApply", "Collective", "PrintV2")
"""The ops that change something outside the graph."""


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def parsed(kind, message):
    return kind.FromString(message.SerializeToString())


def run_graph_def(tf, concrete, arrays):
    definition = parsed(tf.compat.v1.GraphDef, concrete.graph.as_graph_def())
    inputs = [f"{node.name}:0" for node in definition.node if node.op == "Placeholder"]
    outputs = [f"Identity{f'_{at}' if at else ''}:0" for at in range(len(concrete.graph.outputs))]
    with tf.Graph().as_default():
        tf.import_graph_def(definition, name="")
        unoptimized = {"rewrite_options": {"disable_meta_optimizer": True}}
        with tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(graph_options=unoptimized)) as session:
            return session.run(outputs, dict(zip(inputs, arrays, strict=True)))


def run_function_def(tf, concrete, arrays):
    from tensorflow.core.framework.function_pb2 import FunctionDef
    from tensorflow.python.eager.context import context

    for definition in (*concrete.graph.as_graph_def().library.function, main := concrete.function_def):
        if not context().has_function(definition.signature.name):
            context().add_function_def(parsed(FunctionDef, definition))
    tensors = list(map(tf.constant, arrays))
    return (
        context().call_function(main.signature.name.encode(), tensors, len(main.signature.output_arg)) or []
    )


def assert_exports(tf, function, arrays, specs=None, runners=(run_graph_def, run_function_def), values=True):
    specs = specs or [tw.TensorSpec(x.shape, x.dtype) for x in arrays]
    concrete = tw.function(function).get_concrete_function(*specs)
    expected = tw.nest.flatten(concrete(*arrays))
    for run in runners:
        for at, (theirs, ours) in enumerate(zip(run(tf, concrete, arrays), expected, strict=True)):
            assert (np.array(theirs).dtype, np.shape(theirs)) == (ours.dtype.dtype, ours.shape), at
            if values:
                assert_close(theirs, ours, f"{run.__name__}, output {at}", 1e-4)


def preferred(row, case):
    """A dtype for which TensorFlow has every kernel."""
    dtypes = row.dtypes_of(case)
    return next((t for t in (tw.float32, tw.int32, tw.bool, tw.complex64) if t in dtypes), None)


def beyond_tensorflow(row, case):
    """TensorFlow's kernels refuse some empty tensors, and treat NaN and ties in their own ways."""
    arrays = case.arrays(preferred(row, case))
    return not case.smooth or any(not x.size or not np.isfinite(x).all() for x in arrays)


@pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name)
def test_every_op_is_exported_or_refused_by_name(tf, row):
    cases = [
        case for case in row.cases if preferred(row, case) and not beyond_tensorflow(row, case)
    ] or row.cases[:1]
    if row.op == "ProdGrad":  # With more inputs, it is a second derivative.
        cases = [case for case in cases if len(case.inputs) == 1]
    if row.op.startswith(REFUSED):
        tensors = cases[0].tensors(row.dtypes_of(cases[0])[0])
        concrete = tw.function(lambda: row.function(cases[0])(*tensors)).get_concrete_function()
        with pytest.raises(tw.errors.UnimplementedError, match=f"{row.op} cannot be exported"):
            concrete.graph.as_graph_def()
        return
    arrays = [case.arrays(preferred(row, case) or row.dtypes_of(case)[0]) for case in cases]
    variables = [
        [tw.Variable(x) if spec.variable else None for spec, x in zip(case.inputs, own, strict=True)]
        for case, own in zip(cases, arrays, strict=True)
    ]

    def all_cases(*tensors):
        outputs, given = [], iter(tensors)
        for case, own in zip(cases, variables, strict=True):
            outputs += row.function(case)(*[x if v is None else v for v, x in zip(own, given, strict=False)])
        return [abs(y) for y in outputs] if row.op in ("Qr", "SelfAdjointEigV2", "Svd") else outputs

    flat = [x for own in arrays for x in own]
    values = "state" not in row.definition.attrs
    assert_exports(tf, all_cases, flat, runners=[run_function_def], values=values)
    if row.needs != "shape" and not row.op.endswith("SequenceGrad"):
        blurred = [tw.TensorSpec([None] * x.ndim, x.dtype) for x in flat]
        assert_exports(tf, all_cases, flat, blurred, [run_graph_def], values)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def transformer_block():
    attention, norm = nn.MultiHeadAttention(2, 3), nn.LayerNorm()
    dense = nn.Sequential([nn.Dense(8, "gelu"), nn.Dropout(0.5), nn.Dense(4), nn.RMSNorm()])
    return nn.Sequential([tw.function(lambda x: x + dense(norm(attention(x, use_causal_mask=True))))])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (transformer_block, (2, 5, 4)),
        (
            lambda: nn.Sequential(
                [nn.Conv1D(3, 2), nn.Bidirectional(nn.LSTM(3, return_sequences=True)), nn.GRU(2)]
            ),
            (2, 4, 3),
        ),
        (
            lambda: nn.Sequential(
                [
                    nn.Conv2D(4, 3, padding="same"),
                    nn.BatchNorm(),
                    nn.relu,
                    nn.MaxPool2D(),
                    nn.Conv2DTranspose(2, 2, 2),
                ]
            ),
            (2, 6, 6, 3),
        ),
    ],
)
def test_a_model_and_its_gradients_export_for_any_batch_size(tf, make, shape):
    tw.random.set_seed(0)
    (model := make())(x := normal(*shape))

    def with_gradients(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = tw.sin(model(x))
        return y, tape.gradient(y, [x, *model.trainable_variables])

    assert_exports(tf, with_gradients, [x], [tw.TensorSpec((None, *shape[1:]))])


@pytest.mark.parametrize("start", [1, 6, 27])
def test_nested_branches_and_loops_become_functions(tf, start):
    factor = tw.Variable(3)

    def collatz(n, most):
        def step(n, path):
            return tw.cond(n % 2 == 0, lambda: n // 2, lambda: factor * n + 1), tw.concat([path, [n]], 0)

        return tw.while_loop(lambda n, path: n > most // most, step, (n, n[None]), maximum_iterations=most)

    assert_exports(tf, collatz, [np.int32(start), np.int32(20)])


def test_an_assertion_still_fails_in_tensorflow(tf):
    def checked(x):
        tw.debugging.assert_positive(x)
        return x + 1

    assert_exports(tf, checked, [np.float32([1, 2])])
    concrete = tw.function(checked).get_concrete_function(tw.TensorSpec([2]))
    for run in (run_graph_def, run_function_def):
        with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
            run(tf, concrete, [np.float32([1, -2])])


def test_variables_are_frozen_at_each_export_and_arguments_keep_their_names(tf):
    weight = tw.Variable(2.0)
    concrete = tw.function(lambda Pixels, höhe: Pixels * weight).get_concrete_function(
        *[tw.TensorSpec([])] * 2
    )
    weight.assign(5)
    assert run_graph_def(tf, concrete, [np.float32(3)] * 2) == [15]
    assert [node.name for node in concrete.graph.as_graph_def().node[:2]] == ["Pixels", "h_he"]
    assert [argument.name for argument in concrete.function_def.signature.input_arg] == ["pixels", "h_he"]


def test_a_gradient_that_tensorflow_cannot_compute_is_refused_by_name():
    def gradient_of(function, spec, order=1):
        def differentiate(x, order=order):
            with tw.GradientTape() as tape:
                tape.watch(x)
                y = function(x) if order == 1 else differentiate(x, order - 1)
            return tape.gradient(y, x)

        return tw.function(differentiate).get_concrete_function(tw.TensorSpec(spec)).graph

    for name, graph in {
        "ProdGrad": gradient_of(tw.reduce_prod, [3], 2),
        "LSTMSequence": gradient_of(nn.LSTM(2), [1, None, 2]),
        "Conv2DBackpropInput": gradient_of(nn.DepthwiseConv2D(2), [1, 3, 3, 2]),
        "Pullback": gradient_of(lambda x: tw.cond(x > 0, lambda: x * x, lambda: x), []),
    }.items():
        with pytest.raises(tw.errors.UnimplementedError, match=name):
            graph.as_graph_def()


def test_a_node_that_runs_python_is_refused_with_its_name_and_line():
    concrete = tw.function(lambda x: tw.py_function(abs, [x], x.dtype)).get_concrete_function(
        tw.TensorSpec([])
    )
    with pytest.raises(tw.errors.UnimplementedError, match="EagerPyFunc cannot be exported") as raised:
        concrete.graph.as_graph_def()
    assert "test_export.py" in raised.value.__notes__[0]


def test_exporting_needs_no_tensorflow():
    script = """
import sys
import tapewatch.runtime as tw
concrete = tw.function(tw.tanh).get_concrete_function(tw.TensorSpec([None]))
print([node.op for node in concrete.graph.as_graph_def().node], "tensorflow" in sys.modules)
"""
    output = subprocess.run(
        [sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert output.strip() == "['Placeholder', 'Tanh', 'Identity'] False"
