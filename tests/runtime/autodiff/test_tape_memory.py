import contextvars
import random

import numpy as np
import pytest

import tapewatch.runtime as tw

SIZE = 1000
BYTES = SIZE * 4


def test_a_tape_keeps_only_what_its_rules_read(live_bytes):
    x = tw.Variable(tw.ones([SIZE]))
    with tw.GradientTape() as tape:
        y = tw.reduce_sum(tw.exp(-(x + x)) - x)
    assert live_bytes() == 2 * BYTES + 4  # x, the result of exp, and y.
    tape.gradient(y, x)
    assert live_bytes() == BYTES + 4


def test_a_persistent_tape_holds_its_tensors_until_it_is_dropped(live_bytes):
    x = tw.Variable(tw.ones([SIZE]))
    with tw.GradientTape(persistent=True) as tape:
        y = tw.reduce_sum(tw.exp(x))
    tape.gradient(y, x)
    assert live_bytes() == 2 * BYTES + 4
    del tape
    assert live_bytes() == BYTES + 4


def test_a_task_started_in_the_block_does_not_keep_a_dropped_tapes_tensors(live_bytes):
    with tw.GradientTape() as tape:
        tw.exp(tw.Variable(tw.ones([SIZE])))
        task_state = contextvars.copy_context()
    del tape
    assert task_state.run(live_bytes) == 0


def test_dropped_tapes_with_custom_gradients_leave_nothing(live_bytes):
    @tw.custom_gradient
    def exp(x):
        y = tw.exp(x)
        return y, lambda g: g * y

    x = tw.Variable(tw.ones([SIZE]))
    for step in range(1000):
        with tw.GradientTape(persistent=step % 3 == 0) as tape:
            y = exp(x)
        if step % 2:
            tape.gradient(y, x)
    del tape, y
    assert live_bytes() == BYTES


def test_a_failed_backward_pass_leaves_nothing(live_bytes, new_op):
    opaque = new_op("Opaque", kernel=np.exp)
    x = tw.Variable(tw.ones([SIZE]))
    with tw.GradientTape() as tape:
        y = tw.reduce_sum(tw.exp(opaque(tw.exp(x))))
    try:
        tape.gradient(y, x)
    except LookupError:
        del y
    assert live_bytes() == BYTES


def test_an_accumulator_drops_a_tangent_with_its_tensor(live_bytes):
    x = tw.ones([SIZE])
    with tw.autodiff.ForwardAccumulator(x, tw.ones([SIZE])) as accumulator:
        y = x
        for _ in range(20):
            y = y * x
    assert live_bytes() == 4 * BYTES
    assert accumulator.jvp(y).numpy()[0] == 21


@pytest.mark.parametrize(
    "kind", ["saves inputs", "saves its output", "saves everything", "has its own registry"]
)
def test_work_that_nothing_refers_to_does_not_pile_up(live_bytes, new_op, kind):
    f = {"saves inputs": tw.math.log, "saves everything": new_op("Opaque", kernel=np.exp)}.get(kind, tw.exp)
    rules = tw.GradientRegistry(tw.GradientRegistry.default()) if kind == "has its own registry" else None
    x = tw.Variable(tw.ones([SIZE]))
    with tw.GradientTape(registry=rules) as tape:
        kept = tw.exp(x - x) * x
        for _ in range(1000):
            f(f(x + x))
    assert live_bytes() < 100 * BYTES
    assert tape.gradient(kept, x).numpy()[0] == 1


@pytest.mark.parametrize("seed", range(6))
def test_freeing_records_never_changes_a_derivative(seed):
    """Values are dropped at random. Each carries its first two derivatives, worked out by the chain rule."""
    dice = random.Random(seed)
    rules = tw.GradientRegistry(tw.GradientRegistry.default()) if seed % 2 else None
    x = tw.Variable(0.5, dtype=tw.float64)
    with tw.GradientTape(registry=rules) as outer:
        with tw.GradientTape(registry=rules) as inner:
            pool = [(tw.identity(x), 1.0, 0.0)] * 5
            for _ in range(400):
                (a, da, dda), (b, db, ddb) = dice.choices(pool, k=2)
                if dice.random() < 0.5:
                    y = tw.exp(-tw.identity_n([a, b])[0])
                    entry = (y, -da * float(y), (da * da - dda) * float(y))
                else:
                    u, v = float(a), float(b)
                    entry = (a * b + x, da * v + u * db + 1, dda * v + 2 * da * db + u * ddb)
                    entry = (entry[0] / 3, entry[1] / 3, entry[2] / 3)
                pool[dice.randrange(5)] = entry
        targets, slopes, curvatures = zip(*pool, strict=True)
        slope = inner.gradient(targets, x)
    assert float(slope) == pytest.approx(sum(slopes))
    assert float(outer.gradient(slope, x)) == pytest.approx(sum(curvatures))


def test_a_chain_of_100_000_ops_is_differentiated_and_dropped(run_python):
    script = """
        import tapewatch.runtime as tw

        x = tw.Variable(1.0)
        with tw.GradientTape(persistent=True) as tape:
            y = start = tw.identity(x)
            for _ in range(100_000):
                y = y + start
        print(int(tape.gradient(y, x)))
        del tape, y
    """
    assert run_python(script) == "100001"
