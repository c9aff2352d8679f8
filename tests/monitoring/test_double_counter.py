import math
import random
from fractions import Fraction

import pytest

from tapewatch import monitoring as m


@pytest.fixture
def cell(registry):
    return m.DoubleCounter("/app/work", "Work.", registry=registry).get_cell()


def test_it_holds_fractions_and_totals_beyond_64_bits(cell, watched):
    cell.increase_by(0.25)
    assert cell.value() == watched.delta("/app/work") == 0.25
    cell.increase_by(2**70)
    assert cell.value() == 2.0**70


def test_small_amounts_are_not_lost_in_a_large_total(cell):
    cell.increase_by(2.0**60)
    for _ in range(102_400):
        cell.increase_by(1)
    assert cell.value() == 2**60 + 102_400


def test_it_never_falls_and_stays_within_a_rounding_of_the_exact_sum(cell):
    rng, exact, before = random.Random(0), Fraction(0), 0.0
    for _ in range(5000):
        amount = rng.choice([0, rng.random() * 10 ** rng.randint(-20, 3)])
        cell.increase_by(amount)
        exact += Fraction(amount)
        assert cell.value() >= before
        before = cell.value()
    assert abs(before - exact) <= 2 * math.ulp(before)


def test_a_negative_amount_is_refused_and_one_that_is_not_finite_is_dropped(cell, watched):
    cell.increase_by(1e308)
    with pytest.raises(ValueError, match="/app/work: a counter cannot decrease"):
        cell.increase_by(-0.5)
    for amount in (math.nan, math.inf, 1e308):
        cell.increase_by(amount)
    assert cell.value() == 1e308
    watched.assert_delta("/tapewatch/monitoring/dropped_samples", 3, metric="/app/work")


def test_it_starts_anew_when_removed_and_in_a_forked_child(run_python):
    run_python("""
        import os
        from tapewatch import monitoring
        work = monitoring.DoubleCounter("/app/work", "Work.")
        cell = work.get_cell()
        cell.increase_by(1.5)
        work.remove_cell()
        cell.increase_by(0.5)
        if os.fork() == 0:
            os._exit(cell.value() != 0)
        assert (os.wait()[1], work.get_cell().value()) == (0, 0.5)
    """)
