"""KeyboardInterrupt at every point of a step, raised by a trace hook."""

import dis
import gc
import itertools
import sys
from functools import partial

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.core._dispatch import current_scope
from tapewatch.runtime.core.locks import FirstUseLock

X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
Y = np.array([0, 1, 0, 1, 1, 0])


def is_out_of_a_signals_reach(frame):
    """A trace hook can raise between a `with` block's body and its `__exit__`. A signal's handler cannot.

    Nor can it at the NOP that stands for `try:`, which Python 3.13 leaves outside the protection of such a block.
    """
    coming = [dis.opname[code] for code in frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 6 : 2]]
    return coming[0] in ("PUSH_EXC_INFO", "NOP") or coming in (
        ["LOAD_CONST"] * 3,
        ["SWAP", "LOAD_CONST", "LOAD_CONST"],
    )


def interrupt_at(point, work, events=("call", "line", "return"), skip=lambda frame: False):
    """Runs `work` with an interrupt at that one of its events. Gives False if it has fewer events than that.

    Where `skip` says so, the interrupt comes at the next event.
    """
    left, raised, lost = point, False, []

    def hook(frame, event, argument):
        nonlocal left, raised
        # Python handles no signal in a generator that it is closing, but it does call a trace hook there.
        if frame.f_code.co_name not in ("<genexpr>", "isolated") and event in events:
            left -= 1
            if left < 0 and not raised and not skip(frame):
                raised = True
                raise KeyboardInterrupt
        return hook

    def isolated():
        """An interrupt in an `except` block's clean-up leaves its exception current, but only in this generator."""
        yield work()

    earlier, earlier_hook = sys.gettrace(), sys.unraisablehook
    sys.unraisablehook = lambda unraisable: lost.append(unraisable.object)
    try:
        sys.settrace(hook)
        next(isolated())
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
        sys.unraisablehook = earlier_hook
    assert not raised, f"the interrupt at point {point} was lost in {lost}"
    return False


@pytest.fixture(autouse=True)
def own_context(registry):
    gc.disable()  # Collecting other tests' garbage would run their finalizers under the hook.
    try:
        with tw.Context(registry, cpus=2):
            tw.random.set_seed(0)
            yield
    finally:
        gc.enable()


def scope_fields():
    scope = current_scope()
    return scope.device, scope.link, scope.tracer, scope.cursor, scope.executor, scope.training, scope.blocks


def new_trainer(**options):
    tw.random.set_seed(0)
    model = tw.nn.Sequential([tw.nn.BatchNorm(), tw.nn.Dropout(0.3), tw.nn.Dense(2)])
    return tw.training.Trainer(model, tw.optimizers.Adam(), **options)


def state_of(trainer):
    return [v.numpy().tobytes() for v in [*trainer.model.variables, *trainer.optimizer.variables]]


@pytest.mark.parametrize("traced", [False, True])
def test_an_interrupted_step_is_whole_and_counted_or_leaves_no_mark(traced, watched):
    trainer, before = new_trainer(traced=traced), scope_fields()
    trainer.step(X, Y)
    outcomes = []
    for point in itertools.count():
        state, steps = state_of(trainer), trainer.steps
        if not interrupt_at(point, lambda: trainer.step(X, Y)):
            break
        outcomes.append(trainer.steps - steps)
        assert (state_of(trainer) == state) == (trainer.steps == steps), point
        assert int(trainer.optimizer.iterations) == trainer.steps == watched.total("/tapewatch/train/steps")
        assert watched.total("/tapewatch/train/examples") == len(X) * trainer.steps
        assert scope_fields() == before
        assert trainer.monitor._clock.phase == "other"
    assert set(outcomes) == {0, 1}
    assert trainer.failed_steps == watched.total("/tapewatch/train/failed_steps") == 0

    # The steps that were kept are those of a run that nobody interrupted, with the same random numbers.
    undisturbed = new_trainer(traced=traced)
    for _ in range(trainer.steps):
        undisturbed.step(X, Y)
    assert state_of(undisturbed) == state_of(trainer)


@pytest.mark.parametrize("traced", [False, True])
def test_an_interrupt_while_the_first_step_builds_and_traces_spoils_nothing(traced):
    before = scope_fields()
    for point in np.random.default_rng(1).geometric(1 / (12_000 if traced else 1_500), 40):
        trainer = new_trainer(traced=traced)
        interrupt_at(point, lambda trainer=trainer: trainer.step(X, Y), skip=is_out_of_a_signals_reach)
        assert scope_fields() == before
        assert np.isfinite(trainer.step(X, Y))
        assert int(trainer.optimizer.iterations) == trainer.steps
        assert len(trainer.optimizer.variables) == 1 + 2 * len(trainer.model.trainable_variables) == 9


def test_an_interrupt_never_leaves_the_lock_of_a_first_use_held():
    for point in itertools.count():
        lock = FirstUseLock()
        if not interrupt_at(point, partial(lock.run, lambda: None), skip=is_out_of_a_signals_reach):
            break
        assert not any(each._is_owned() for each in lock._locks.values()), point
    assert point > 10


def test_the_blocks_of_a_loop_of_ones_own_never_leak_or_swallow_an_interrupt():
    layer, optimizer, x = tw.nn.Dense(2), tw.optimizers.SGD(0.01, momentum=0.5), tw.constant(X)
    double = tw.custom_gradient(lambda y: (y * 2, lambda g: g * 2))
    manager = tw.CancellationManager()

    def step():
        with tw.device("CPU:1"), manager, tw.debugging.NumericsWatch():
            with tw.GradientTape() as tape, tw.autodiff.ForwardAccumulator(x, x):
                with tw.init_scope():
                    scale = tw.ones([])
                loss = tw.reduce_sum(double(layer(x * scale, training=True)))
            optimizer.apply_gradients(zip(tape.gradient(loss, layer.variables), layer.variables, strict=True))

    layer(x)
    step()
    before = scope_fields(), current_scope().cancellation
    for point in itertools.count():
        if not interrupt_at(point, step, ("call", "line"), skip=is_out_of_a_signals_reach):
            break
        assert (scope_fields(), current_scope().cancellation) == before, point
    assert point > 500
