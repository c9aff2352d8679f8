"""The op suite and the random programs on XLA. A compilation is slow, so each serves many cases."""

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.op_rows import all_rows, assert_close, tolerance_of
from support.random_programs import generate
from tapewatch.runtime import dtypes as dt
from tapewatch.runtime.backends.xla.manifest import has_lowering

pytestmark = pytest.mark.usefixtures("_older_code_generator")

ON_THE_CPU = {
    "Cholesky", "CollectiveBarrier", "CollectiveBcast", "CollectiveReduce", "CollectiveReduceV2",
    "CollectiveWeightedMean", "LogMatrixDeterminant", "MatrixDeterminant", "MatrixInverse", "MatrixSolve", "PrintV2",
    "Qr", "SelfAdjointEigV2", "Svd", "Unique", "Where",
}  # fmt: skip
GROUPS = 12
ROWS = [row for row in all_rows() if row.op not in ON_THE_CPU]


def with_gradients(function, wanted=True):
    def both(*tensors):
        sources = [x for x in tensors if wanted and x.dtype in dt.INEXACT]
        with tw.GradientTape() as tape:
            tape.watch(sources)
            outputs = function(*tensors)
        targets = [y for y in outputs if y.dtype in dt.INEXACT]
        return outputs, tape.gradient(targets, sources, targets) if targets and sources else []

    return both


class Trial:
    """One case of a row, with its gradients on the CPU."""

    def __init__(self, row, case, dtype, device):
        self.row, self.case, self.dtype = row, case, dtype
        self.function = with_gradients(
            row.function(case), row.derivatives and case.smooth and row.oracle is not None
        )
        self.expected = self.function(*case.tensors(dtype))[1]
        graph = tw.function(self.function).get_concrete_function(*case.tensors(dtype)).graph
        self.has_fed_sizes = any(node.arity < len(node.inputs) for node in graph.nodes)
        with tw.device(device):
            self.tensors = case.tensors(dtype)

    def arguments(self):
        """Sizes must be known when compiling, so those stay constants of the function."""
        return [None if self.has_fed_sizes and x.dtype not in dt.INEXACT else x for x in self.tensors]

    def run(self, arguments):
        return self.function(
            *[own if x is None else x for x, own in zip(arguments, self.tensors, strict=True)]
        )

    def judge(self, outputs, gradients):
        self.row.assert_right(self.case, self.dtype, outputs)
        for actual, expected in zip(gradients, self.expected, strict=True):
            assert (actual is None) == (expected is None), self.row.name
            if actual is not None:
                assert_close(actual, expected, f"gradient of {self.row.name}", 50 * tolerance_of(self.dtype))


def test_every_built_in_op_has_a_lowering_or_is_listed():
    tested = {row.op for row in all_rows()}
    assert {name for name in tested if not has_lowering(tw.registered_ops()[name])} == ON_THE_CPU & tested


def chosen_cases(row):
    return [(case, row.dtypes_of(case)[0]) for case in row.cases[:1]]


@pytest.mark.parametrize("group", range(GROUPS))
def test_values_match_the_oracles_and_gradients_the_cpus(group, device, read):
    trials = [Trial(row, *chosen, device) for row in ROWS[group::GROUPS] for chosen in chosen_cases(row)]
    together = [trial for trial in trials if not trial.row.sized_by_values]
    run = tw.function(
        lambda arguments: [trial.run(each) for trial, each in zip(together, arguments, strict=True)],
        disable_passes=True,
    )
    with tw.device(device):
        tw.random.set_seed(0)
        for trial, result in zip(together, run([trial.arguments() for trial in together]), strict=True):
            trial.judge(*result)
        assert read("xla/fallbacks") == 0
        for trial in trials:
            if trial.row.sized_by_values:
                trial.judge(*trial.run(trial.tensors))
    assert {trial.row.op for trial in together} <= {
        op for (op,) in read("op/executions", ["op"], device=device)
    }


@pytest.mark.parametrize("row", [row for row in all_rows() if row.op in ON_THE_CPU], ids=lambda row: row.name)
def test_an_op_without_a_lowering_runs_on_the_cpu(row, device, read):
    case = row.cases[0]
    dtype = row.dtypes_of(case)[0]
    with tw.device(device):
        row.assert_right(case, dtype, row.function(case)(*case.tensors(dtype)))
    assert (
        read("op/executions", op=row.op, device=device)
        == 0
        < read("op/executions", op=row.op, device="CPU:0")
    )


@pytest.mark.parametrize("first", range(0, 24, 8))
def test_random_programs_agree_on_both_engines(first, device, read):
    programs = [generate(seed) for seed in range(first, first + 8)]
    programs = [program for program in programs if " > 0]" not in program.source]  # A mask decides a shape.
    functions = [with_gradients(program.function(tw)) for program in programs]
    inputs = [[tw.constant(array) for array in program.inputs] for program in programs]

    def run(inputs):
        return [function(*each) for function, each in zip(functions, inputs, strict=True)]

    with tw.device(device):
        results = tw.function(run)(inputs)
    for program, actual, expected in zip(programs, results, run(inputs), strict=True):
        for a, e in zip(tw.nest.flatten(actual), tw.nest.flatten(expected), strict=True):
            assert (a is None) == (e is None), program.source
            if a is not None:
                np.testing.assert_allclose(np.array(a), np.array(e), 1e-9, 1e-9, err_msg=program.source)
    assert read("xla/compilations", kind="function") == 1
