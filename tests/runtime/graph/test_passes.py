import textwrap

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.graph import passes

RUNS, REMOVED, ERRORS = (f"/tapewatch/pass/{name}" for name in ("runs", "nodes_removed", "errors"))
EXECUTIONS = "/tapewatch/op/executions"
BUILT_IN = [
    "constant_folding", "simplification", "common_subexpressions", "pruning", "placement", "fusion",
    "elementwise_fusion", "memory_order", "buffer_reuse",
]  # fmt: skip

X = np.array([[-0.0, 0.0, 2.0], [np.nan, -np.inf, -3.0]], np.float32)


def optimized(function, *arguments, off=()):
    """The ops that are left, after checking that the results are the eager ones to the bit."""
    traced, tensors = tw.function(function, disable_passes=off), [tw.constant(x) for x in arguments]
    for a, e in zip(tw.nest.flatten(traced(*tensors)), tw.nest.flatten(function(*tensors)), strict=True):
        assert (a.dtype, a.shape, a.numpy().tobytes()) == (e.dtype, e.shape, e.numpy().tobytes())
    return traced.get_concrete_function(*tensors).optimized_graph.op_counts()


def dense(x, activation=tw.nn.relu):
    return activation(
        tw.nn.bias_add(x @ tw.constant(np.arange(6, dtype=np.float32).reshape(3, 2)), [1.0, -9.0])
    )


@pytest.mark.parametrize(
    ("name", "function", "before", "after"),
    [
        ("pruning", lambda x: [tw.exp(tw.sin(x)), -x][1], 3, {"Neg": 1}),
        (
            "constant_folding",
            lambda x: x * tw.exp(tw.ones([3]) + tw.cast(tw.shape(x)[0], tw.float32)),
            7,
            {"Mul": 1},
        ),
        (
            "common_subexpressions",
            lambda x: tw.exp(x * 2) + tw.exp(x * 2),
            5,
            {"Mul": 1, "Exp": 1, "AddV2": 1},
        ),
        ("simplification", lambda x: tw.exp(tw.stop_gradient(1 * tw.identity(x) / 1 - 0)), 6, {"Exp": 1}),
        ("fusion", dense, 3, {"_FusedMatMul": 1}),
    ],
)
def test_each_pass_does_its_job_is_measured_and_can_be_switched_off(metrics, name, function, before, after):
    assert optimized(function, X) == after
    metrics.assert_delta(REMOVED, before - sum(after.values()), pass_name=name)
    assert optimized(function, X, off=[name]).total() > sum(after.values())
    metrics.assert_delta(RUNS, 1, pass_name=name)
    metrics.assert_samples("/tapewatch/pass/duration", count=2, pass_name="placement")


def test_the_passes_run_once_for_a_function_with_branches_and_devices(registry, watched):
    def f(x):
        with tw.device("CPU:1"):
            y = tw.cond(x > 0, lambda: x * 1 + (tw.constant(2.0) + 3), lambda: x)
        return -y

    with tw.Context(registry, cpus=2):
        traced = tw.function(f)
        assert [float(traced(tw.constant(v))) for v in (1.0, -1.0, 2.0)] == [-6, 1, -7]
    assert [each.name for each in passes.registered()] == BUILT_IN
    for name in BUILT_IN:
        watched.assert_delta(RUNS, 1, pass_name=name)


def test_passes_reach_into_loops():
    def f(x):
        return tw.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, tw.identity(y) + tw.exp(1.0)), (0, x))[
            1
        ]

    assert optimized(f, X) == {"Less": 1, "AddV2": 2}


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: x + 0, {"AddV2": 1}),
        (lambda x: x * 0, {"Mul": 1}),
        (lambda x: x + -0.0, {}),
        (lambda x: x - -0.0, {"Sub": 1}),
        (lambda x: 1 / x, {"RealDiv": 1}),
        (lambda x: tw.cast(x > 0, tw.int32) + 0, {"Greater": 1, "Cast": 1}),
        (lambda x: x * tw.ones([3]), {}),
        (lambda x: x * tw.ones([2, 2, 3]), {"Mul": 1}),
        (lambda x: tw.negative(-x), {}),
        (lambda x: tw.reshape(x, [2, -1]), {}),
        (lambda x: tw.transpose(tw.transpose(x)), {}),
        (
            lambda x: tw.transpose(tw.transpose(x[None], [1, 2, 0]), [1, 2, 0]),
            {"StridedSlice": 1, "Transpose": 2},
        ),
        (lambda x: tw.transpose(x) @ x, {"MatMul": 1}),
        (lambda x: (x * 0.0, x * -0.0, tw.reduce_sum(x, 0), tw.reduce_sum(x, 1)), {"Mul": 2, "Sum": 2}),
    ],
)
def test_algebra_and_merging_change_no_bit(function, left):
    assert optimized(function, X) == left


def test_no_stateful_op_is_dropped_merged_or_folded(metrics):
    v = tw.Variable(0.0)

    @tw.function
    def f():
        tw.debugging.check_numerics(tw.constant(1.0), "unused")
        v.assign_add(1.0), v.assign_add(1.0)
        return tw.random.uniform([]) - tw.random.uniform([])

    assert float(f()) != 0
    assert float(v) == 2
    metrics.assert_delta(EXECUTIONS, 1, op="CheckNumerics")


def test_folding_counts_nothing_and_uses_up_no_fault(metrics):
    f = tw.function(lambda x: tw.exp(tw.constant(0.0)) + x)
    with tw.faults.inject("op", "Exp", error="INTERNAL", times=1):
        assert float(f(tw.constant(1.0))) == 2
        metrics.assert_delta(EXECUTIONS, 0, op="Exp")
        with pytest.raises(tw.errors.InternalError):
            tw.exp(0.0)


def test_folding_leaves_what_fails_or_is_large():
    f = tw.function(lambda flag: tw.cond(flag, lambda: tw.constant(1) // 0, lambda: tw.constant(7)))
    assert int(f(tw.constant(False))) == 7
    with pytest.raises(tw.errors.InvalidArgumentError, match="FloorDiv"):
        f(tw.constant(True))
    assert optimized(lambda: tw.zeros([1000, 1000])) == {"Fill": 1}


@pytest.mark.parametrize(
    "activation", [tw.nn.relu, tw.tanh, tw.sigmoid, tw.nn.elu, tw.nn.softplus, tw.identity]
)
def test_a_fused_kernel_is_counted_under_its_own_name(activation, metrics):
    assert optimized(lambda x: dense(x, activation), X) == {"_FusedMatMul": 1}
    metrics.assert_delta(EXECUTIONS, 1, op="_FusedMatMul")
    metrics.assert_delta(EXECUTIONS, 1, op="MatMul")  # The eager run.


def test_fusion_keeps_what_has_another_reader():
    def f(x):
        before = dense(x, tw.identity)
        return before, tw.nn.relu(before)

    assert optimized(f, X) == {"_FusedMatMul": 1, "Relu": 1}
    assert optimized(lambda x: tw.nn.bias_add(x @ x, [1, 2]), [[1, 2], [3, 4]]) == {"MatMul": 1, "BiasAdd": 1}


@pytest.mark.parametrize("part", ["MatMul", "BiasAdd", "Relu", "_FusedMatMul"])
def test_a_fault_matches_a_fused_node_by_its_parts(part, metrics):
    f = tw.function(dense)
    f(X)
    with tw.faults.inject("op", part, error="ABORTED", after=1):
        f(X)
        with pytest.raises(tw.errors.AbortedError):
            f(X)
    metrics.assert_delta("/tapewatch/op/errors", 1, op="_FusedMatMul", code="ABORTED")


@pytest.mark.parametrize(
    ("off", "buffers"), [((), 2), (["elementwise_fusion"], 2), (["elementwise_fusion", "buffer_reuse"], 3)]
)
def test_buffers_are_reused(registry, watched, off, buffers):
    with tw.Context(registry):
        x = tw.ones([100_000])
        y = tw.function(lambda x: tw.sqrt(tw.exp(-x) * 4 + x), disable_passes=off)(x)
    assert y.numpy()[-1] == pytest.approx((4 / np.e + 1) ** 0.5)
    assert watched.value("/tapewatch/tensor/peak") // 400_000 == buffers


@pytest.mark.parametrize("size", [3, 20_000])
def test_a_buffer_that_a_view_a_variable_or_a_caller_holds_is_not_reused(size):
    v = tw.Variable(np.ones(size, np.float32))

    def f(x):
        y, z = tw.exp(x), tw.sin(x)
        view = tw.reshape(y, [1, -1])
        v.assign(z)
        return view, -y, -z, -v, -x, -tw.identity(x), tw.cos(x)[:1] * 2 + x

    x = np.arange(size, dtype=np.float32) % 7
    optimized(f, x, off=["simplification"])
    tw.function(f)(x)
    np.testing.assert_array_equal(v, tw.sin(x))


class Doubler(passes.OptimizationPass):
    name = "doubler"

    def run(self, graph):
        def visit(node):
            return graph.add_node("AddV2", node.inputs * 2).outputs if node.type == "Exp" else None

        graph.rewrite(visit)


def test_an_outside_pass_runs_in_its_place_and_is_measured(metrics):
    late = Doubler()
    late.name, late.group, late.phase = "late", passes.PassGroup.POST_PLACEMENT, 0
    with passes.register(late), passes.register(Doubler()):
        order = [each.name for each in passes.registered()]
        assert order == ["doubler", *BUILT_IN[:5], "late", *BUILT_IN[5:]]
        assert float(tw.function(lambda x: tw.exp(x))(tw.constant(3.0))) == 6
        with pytest.raises(tw.errors.AlreadyExistsError):
            passes.register(Doubler())
    metrics.assert_delta(RUNS, 1, pass_name="doubler")
    assert float(tw.function(lambda x: tw.exp(x))(tw.constant(0.0))) == 1


@pytest.mark.parametrize(
    ("members", "missing"),
    [
        ({"name": None}, "name"),
        ({"group": 1}, "group"),
        ({"phase": "early"}, "phase"),
        ({"run": passes.OptimizationPass.run}, r"run\(graph\)"),
    ],
)
def test_registration_names_what_is_missing(members, missing):
    with pytest.raises(tw.errors.FailedPreconditionError, match=f"Partial lacks: {missing}"):
        passes.register(type("Partial", (Doubler,), members)())


def test_an_installed_plugin_is_found_and_a_broken_one_is_named(run_python, tmp_path):
    (tmp_path / "plugged.py").write_text(
        textwrap.dedent("""
            from tapewatch.runtime.graph.passes import OptimizationPass
            class Incomplete(OptimizationPass):
                name = "incomplete"
            class Loud(OptimizationPass):
                name = "loud"
                def run(self, graph):
                    print(graph.op_counts()["Exp"])
        """)
    )
    info = tmp_path / "plugged-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[tapewatch.passes]\nloud = plugged:Loud\nincomplete = plugged:Incomplete\n"
    )
    output = run_python("""
        import tapewatch.runtime as tw
        try:
            tw.function(lambda x: tw.exp(x))(tw.constant(1.0))
        except tw.errors.FailedPreconditionError as error:
            print(error)
        tw.function(lambda x: tw.exp(x), disable_passes=["incomplete"])(tw.constant(1.0))
    """).splitlines()
    assert (
        "plugin incomplete = plugged:Incomplete cannot be used: the pass Incomplete lacks: run(graph)"
        in output[0]
    )
    assert output[1:] == ["1"]


def _drop_effects(graph):
    graph.keep(node for node in graph.nodes if node.type != "AssignAddVariableOp")


def _swap_effects(graph):
    graph.nodes[-2:] = graph.nodes[:-3:-1]


def _fail_halfway(graph):
    graph.nodes.clear()
    raise KeyError("oops")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_drop_effects, "dropped or reordered a stateful op"),
        (_swap_effects, "dropped or reordered a stateful op"),
        (lambda graph: graph.nodes.reverse(), "does not come before it"),
        (lambda graph: graph.outputs.clear(), "kind of its outputs"),
        (_fail_halfway, "KeyError"),
    ],
)
def test_a_pass_that_fails_or_breaks_the_graph_leaves_nothing_behind(damage, message, metrics):
    v, vandal = tw.Variable(0.0), Doubler()
    vandal.run = damage
    f = tw.function(lambda x: v.assign_add(x * 2))
    with (
        passes.register(vandal),
        pytest.raises(tw.errors.InternalError, match=f"the pass doubler .*{message}"),
    ):
        f(tw.constant(1.0))
    metrics.assert_delta(ERRORS, 1, pass_name="doubler", code="INTERNAL")
    metrics.assert_delta("/tapewatch/function/errors", 1, code="INTERNAL")
    assert float(f(tw.constant(1.0))) == 2
    metrics.assert_delta("/tapewatch/function/traces", 1)


def spanning_three_devices():
    v = tw.Variable(2.0)

    @tw.function
    def doubled():
        with tw.device("CPU:1"):
            value = v.read_value()
        with tw.device("CPU:2"):
            total = tw.add(value, value, name="add")
        with tw.device("CPU:0"):
            return tw.identity(total)

    return doubled


def test_graph_error_injection_spares_the_first_function_however_many_devices_it_spans(registry, watched):
    with tw.Context(registry, cpus=3), passes.register(passes.GraphErrorInjectionPass()):
        first = spanning_three_devices()
        assert [float(first()), float(first())] == [4, 4]
        with pytest.raises(tw.errors.InternalError, match="run 2"):
            spanning_three_devices()()
    watched.assert_delta(ERRORS, 1, pass_name="graph_error_injection", code="INTERNAL")


@pytest.mark.parametrize(
    ("node", "device", "fails"), [("ad", "CPU:2", 1), ("add", "CPU:1", 0), ("sub", "CPU:2", 0)]
)
def test_function_error_injection_needs_both_name_and_device(registry, watched, node, device, fails):
    with tw.Context(registry, cpus=3):
        f = spanning_three_devices()
        with passes.register(passes.FunctionErrorInjectionPass(node, device)):
            if fails:
                with pytest.raises(tw.errors.InternalError, match="node 'add' on CPU:2"):
                    f()
            else:
                f()
        assert float(f()) == 4
    watched.assert_delta(ERRORS, fails, pass_name="function_error_injection")
