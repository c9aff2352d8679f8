import json
import shutil
from pathlib import Path

import pytest

import tapewatch.runtime as tw
from tapewatch.monitoring.testing import Metrics, UnknownNameError


@pytest.fixture(autouse=True)
def own_context(registry):
    with tw.Context(registry):
        yield


def dense(units):
    return tw.nn.Dense(units, use_bias=False)


@pytest.fixture
def stepped(watched):
    """One backward pass of a model whose `layers/0` holds two layers and runs no op itself."""
    model, x = tw.nn.Sequential([tw.nn.Sequential([dense(5), dense(6)]), dense(7)], "net"), tw.ones([3, 4])
    model(x)
    watched.reset()
    with tw.GradientTape() as tape:
        y = model(x)
    tape.gradient(y, model.variables)
    return watched


@pytest.mark.parametrize(
    ("kind", "labels", "exact"),
    [
        ("flops", {"op": "MatMul"}, 2 * 3 * (2 * 4 * 5 + 3 * 5 * 6 + 3 * 6 * 7)),
        ("flops", {"layer": "layers/0", "phase": "forward"}, 2 * 3 * (4 * 5 + 5 * 6)),
        ("flops", {"layer": "layers/0/layers/1", "root": "net"}, 3 * 2 * 3 * 5 * 6),
        ("bytes", {"layer": "layers/1", "phase": "forward"}, 4 * (3 * 6 + 6 * 7 + 3 * 7)),
        ("ops", {"layer": "layers/0", "phase": "backward"}, 3),
        ("peak_memory", {"layer": "layers/0"}, 4 * (3 * 4 + 3 * 5)),
    ],
)
def test_a_budget_holds_at_the_exact_figure_and_fails_below_it(stepped, kind, labels, exact):
    check = getattr(stepped, f"assert_{kind}_at_most")
    check(exact, **labels)
    with pytest.raises(AssertionError, match=f"(?s)Over budget.*{exact}"):
        check(exact - 1, **labels)


@pytest.mark.parametrize("kind", ["flops", "bytes", "ops", "peak_memory"])
@pytest.mark.parametrize("labels", [{"layer": "layer/1"}, {"layer": "layers/0/lay"}, {"root": "nett"}])
def test_a_misspelled_layer_fails(stepped, kind, labels):
    with pytest.raises(UnknownNameError, match="Did you mean"):
        getattr(stepped, f"assert_{kind}_at_most")(1e9, **labels)
    with pytest.raises(UnknownNameError):
        stepped.delta("/tapewatch/layer/flops", **labels)


def test_the_peak_is_that_of_the_views_own_tensors_whatever_came_before_or_after(registry):
    older = tw.ones([10_000]) + 1
    with Metrics(registry) as outer:
        kept = tw.constant([1.0] * 100)
        del older
        with Metrics(registry) as inner:
            for _ in range(3):
                tw.exp(kept)
    tw.ones([10_000]) + 1
    for view, peak in ((inner, 400), (outer, 800)):
        view.assert_peak_memory_at_most(peak)
        with pytest.raises(AssertionError, match="Over budget"):
            view.assert_peak_memory_at_most(peak - 1)
    assert registry._memory_tallies == {}


def test_a_memory_budget_that_saw_no_tensor_fails(watched):
    with pytest.raises(AssertionError, match="No tensor of tapewatch's runtime"):
        watched.assert_peak_memory_at_most(1e9)


def test_a_flag_writes_the_baseline_and_a_change_shows_as_a_table(pytester):
    source = """
        import tapewatch.runtime as tw
        import pytest

        @pytest.mark.parametrize("case", ["a/b", "a:b"])
        def test_product(metrics, case):
            x = tw.constant([[1.0] * 4] * 4)
            {}
            metrics.assert_baseline()
    """
    pytester.makepyfile(test_model=source.format("x @ x"))
    pytester.runpytest_subprocess().stdout.fnmatch_lines(
        ["*does not exist. To write it, run pytest --update-baselines*"]
    )
    pytester.runpytest_subprocess("--update-baselines").assert_outcomes(passed=2)
    assert len(list(pytester.path.glob("baselines/test_model/test_product*.json"))) == 2
    pytester.makepyfile(test_model=source.format('tw.exp(x @ x @ x) if case == "a:b" else x @ x'))
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        ["*executions of Exp * 0 * 1 (new)", "*FLOPs of MatMul * 128 * 256 (+100.0%)"]
    )


def test_a_baseline_of_format_1_still_holds_and_a_damaged_one_says_so(watched, tmp_path):
    stored = Path(__file__).parents[2] / "fixtures" / "baseline-v1.json"
    x = tw.constant([[1.0] * 4] * 4)
    x @ x
    watched.assert_baseline(stored)
    x @ x
    watched.assert_baseline(stored, tolerance=1)
    with pytest.raises(AssertionError, match="executions of MatMul"):
        watched.assert_baseline(stored, tolerance=0.9)
    copy = shutil.copy(stored, tmp_path / "b.json")
    for text, message in [("<<<<<<< ours", "is damaged"), (json.dumps({"version": 2}), "a newer tapewatch")]:
        copy.write_text(text)
        with pytest.raises(AssertionError, match=message):
            watched.assert_baseline(copy)
