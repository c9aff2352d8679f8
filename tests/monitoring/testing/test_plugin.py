"""The plugin as a user meets it: in a pytest of its own, found through the entry point."""

import pytest

HEAD = """
import pytest
from tapewatch import monitoring

hits = monitoring.Counter("/app/hits", "Hits.", "route")
hits.get_cell("/home").increase_by(100)
"""


@pytest.mark.parametrize("options", [(), ("-n", "2")], ids=["serial", "xdist"])
def test_each_test_sees_itself_and_failures_explain_themselves(pytester, options):
    if options:
        pytest.importorskip("xdist")
    pytester.makepyfile(
        HEAD
        + """
@pytest.mark.parametrize("amount", range(1, 9))
def test_alone(metrics, amount):
    hits.get_cell("/home").increase_by(amount)
    assert metrics.delta("/app/hits", route="/home") == amount

def test_plain_assert(metrics):
    hits.get_cell("/plain").increase_by(2)
    assert metrics.delta("/app/hits") == 3

def test_method(metrics):
    hits.get_cell("/method").increase_by(4)
    metrics.assert_delta("/app/hits", 5)

def test_typo(metrics):
    assert metrics.delta("/tapewatch/op/error") == 0

def test_without_the_fixture():
    assert hits.get_cell("/home").value() < 0
"""
    )
    result = pytester.runpytest_subprocess(*options, timeout=120)
    result.assert_outcomes(passed=8, failed=4)
    for lines in (
        ["*- Metrics during the test -*", "  moved * by", "  /app/hits{route='/plain'}   +2"],
        ["E * Wrong change", "E * series * expected * actual", "E * /app/hits * 5 * 4", "E *'/method'}   +4"],
        ["E * There is no metric '/tapewatch/op/error'. Did you mean '/tapewatch/op/errors'?"],
    ):
        result.stdout.fnmatch_lines(lines)
    assert result.stdout.str().count("Metrics during the test") == 2
    result.stdout.no_fnmatch_line("*assertions.py*")


def test_unittest_needs_no_pytest(run_python):
    script = """
        import sys, unittest
        from tapewatch import monitoring
        from tapewatch.monitoring.testing import Metrics

        hits = monitoring.Counter("/app/hits", "Hits.")

        class Hits(unittest.TestCase):
            def setUp(self):
                self.metrics = self.enterContext(Metrics())
                hits.get_cell().increase_by(1)

            def test_right(self):
                self.metrics.assert_delta("/app/hits", 1)

            def test_wrong(self):
                self.metrics.assert_delta("/app/hits", 2)

            def test_typo(self):
                self.metrics.assert_delta("/app/hit", 0)

        result = unittest.defaultTestLoader.loadTestsFromTestCase(Hits).run(unittest.TestResult())
        print(result.testsRun, len(result.failures), len(result.errors), "pytest" in sys.modules)
    """
    assert run_python(script) == "3 2 0 False"
