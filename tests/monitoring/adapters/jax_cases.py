import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from support.frameworks import TRAIN, counts, digits, faults, gauge, logged, run_example
from tapewatch import exporters
from tapewatch.monitoring.adapters import jax_compilations
from tapewatch.monitoring.adapters.automatic import jax as jax_auto
from tapewatch.monitoring.adapters.jax import watch, watch_compilations

X, Y = digits()
LOADER = [(X[at : at + 64], Y[at : at + 64]) for at in range(0, 200, 64)]
COMPILATIONS = "/tapewatch/jax/compilations"


def build():
    def descend(weights, x, y):
        def loss_of(weights):
            return -(jax.nn.log_softmax(jnp.tanh(x @ weights[0]) @ weights[1]) * jax.nn.one_hot(y, 10)).mean()

        loss, gradients = jax.value_and_grad(loss_of)(weights)
        return jax.tree.map(jnp.subtract, weights, gradients), loss

    random = np.random.default_rng(0)
    weights = [jnp.asarray(np.float32(random.normal(0, 0.1, shape))) for shape in ((64, 16), (16, 10))]
    return jax.jit(descend, donate_argnums=0), weights


def train(step, weights, loader):
    for _ in range(3):
        for x, y in loader:
            weights, loss = step(weights, x, y)
    return [np.asarray(array).tobytes() for array in weights], float(loss)


def test_a_scrape_has_exact_counts_and_the_weights_are_bit_identical(metrics, registry):
    bare = train(*build(), LOADER)
    descend, weights = build()
    with exporters.serve_prometheus(port=0, registry=registry) as server:
        with watch(descend, registry=registry) as step:
            scraped = metrics.watch(server.url)
            assert train(step, weights, step.batches(LOADER)) == bare
        assert counts(scraped, "steps", "step_duration", "data_wait", "examples", "epochs") == [
            12,
            12,
            12,
            600,
            3,
        ]
        assert (gauge(scraped, "loss"), gauge(scraped, "running"), faults(scraped)) == (bare[1], 0, 0)
        # One program for the full batches, one for the short, and none of the adapter's.
        assert scraped.delta(COMPILATIONS) == scraped.delta(COMPILATIONS, function="jit(descend)") == 2
        times = scraped.samples("/tapewatch/jax/compile_duration")
        assert (times.num, times.sum > 0) == (2, True)


def pending(release, error=None):
    """An array that XLA is still computing until `release` is set, and which then fails if there is an error."""
    inline = []

    def hold(value):
        if threading.current_thread() is threading.main_thread():
            inline.append(True)
            return value
        assert release.wait(60)
        if error:
            raise error
        return value

    # A callback runs in the caller's thread, unless the program must wait for its input.
    busy = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: jnp.tanh(x @ x), x).sum())
    gate = jax.jit(lambda x: jax.pure_callback(hold, jax.ShapeDtypeStruct((), jnp.float32), x))
    for _ in range(100):
        inline.clear()
        array = gate(busy(np.ones((256, 256), np.float32)))
        if not inline:
            return array
    raise AssertionError("JAX never ran the callback asynchronously")


def doubling():
    double = jax.jit(lambda x: 2 * x)
    double(jnp.zeros((), jnp.float32))
    return double


def test_the_loop_runs_ahead_and_a_step_counts_when_it_has_finished(metrics):
    release, double = threading.Event(), doubling()
    x = pending(release)
    began = time.perf_counter()
    with watch(double) as step:
        try:
            results = [step(x) for _ in range(3)]
            dispatched = time.perf_counter()
            time.sleep(0.2)
            assert not any(result.is_ready() for result in results)
            assert counts(metrics, "steps") == [0]
            held_for = time.perf_counter() - dispatched
        finally:
            release.set()
        step.flush()
        times = metrics.samples(TRAIN + "step_duration")
    # The three steps were all waiting at once, and that time counts once.
    assert times.num == 3
    assert held_for <= times.sum <= time.perf_counter() - began


def test_an_error_after_dispatch_is_a_failed_step_and_still_reaches_the_loop(metrics):
    release, double = threading.Event(), doubling()
    with watch(double) as step:
        result = step(pending(release, ValueError("on the device")))
        release.set()
    with pytest.raises(jax.errors.JaxRuntimeError, match="on the device"):
        result.block_until_ready()
    assert (counts(metrics, "steps", "failed_steps"), faults(metrics)) == ([0, 1], 0)


def test_results_that_the_next_step_consumes_are_no_failures(metrics):
    advance = jax.jit(lambda x: jnp.tanh(x @ x), donate_argnums=0)
    x = jnp.eye(128)
    with watch(advance) as step:
        for _ in range(300):
            x = step(x)
    assert (counts(metrics, "steps", "failed_steps"), faults(metrics)) == ([300, 0], 0)


def test_a_step_that_raises_is_a_failed_step_and_its_examples_do_not_count(metrics):
    descend, weights = build()
    with watch(descend) as step:
        batches = iter(step.batches([(X[:9, :5], Y[:9]), LOADER[0]]))
        with pytest.raises(TypeError, match="contracting dimensions"):
            step(weights, *next(batches))
        step(weights, *next(batches))
    assert counts(metrics, "steps", "failed_steps", "examples") == [1, 1, 64]


@pytest.mark.parametrize(
    "shape",
    [
        lambda loss: loss,
        lambda loss: (jnp.ones(3), jnp.int32(7), loss),
        lambda loss: ({"w": jnp.ones(())}, {"loss": loss, "accuracy": loss + 1}),
    ],
)
def test_the_loss_is_found_in_the_usual_results(registry, watched, shape):
    with watch(jax.jit(shape), registry=registry) as step:
        step(0.25)
    assert (gauge(watched, "loss"), faults(watched)) == (0.25, 0)


def test_scalars_can_be_picked_out(registry, watched):
    pickers = {"loss": lambda r: r[1], "gradient_norm": lambda r: r[0], "learning_rate": lambda r: r[2]}
    with watch(jax.jit(lambda x: (x, 2 * x, 3 * x)), registry=registry, **pickers) as step:
        step(1.0)
        step.flush()
        assert [gauge(watched, name) for name in pickers] == [2, 1, 3]


def test_an_ambiguous_loss_is_a_fault_and_the_steps_still_count(metrics, caplog):
    with watch(jax.jit(lambda x: (x, 2 * x))) as step:
        assert [step(1.0), step(2.0)] == [(1, 2), (2, 4)]
    assert (counts(metrics, "steps"), faults(metrics, adapter="jax", part="loss")) == ([2], 2)
    (message,) = logged(caplog)
    assert "pass loss=" in message


def test_tracing_the_wrapper_counts_no_step(metrics, caplog):
    with watch(lambda x: 2 * x) as step:
        assert jax.jit(step)(1.0) == 2
    assert counts(metrics, "steps") == [0]
    assert "being traced" in logged(caplog)[0]


def test_a_compilation_counts_once_while_any_watch_is_open(metrics):
    def compile_one():
        jax.jit(lambda x: x + 1)(np.float32(1))
        return metrics.delta(COMPILATIONS)

    with watch_compilations():
        with watch(abs) as step:
            assert compile_one() == 1
        assert compile_one() == 2
    assert compile_one() == 2
    assert (step(-1), counts(metrics, "steps")) == (1, [0])
    assert "tapewatch-jax" not in [thread.name for thread in threading.enumerate()]


def test_the_example(metrics):
    run_example("watch_jax.py")
    assert counts(metrics, "steps", "examples") == [460, 28760]
    assert gauge(metrics, "accuracy", split="test") > 0.9


def test_a_missing_loss_is_logged_once_and_a_picker_must_be_a_function(metrics, caplog):
    with watch(lambda: jnp.ones(3)) as step:
        step(), step()
    assert (len(logged(caplog)), counts(metrics, "steps"), faults(metrics)) == (1, [2], 0)
    with pytest.raises(TypeError, match="loss must be a function"):
        watch(abs, loss="loss")


def test_a_program_from_the_cache_on_disk_is_no_compilation(registry, watched, tmp_path):
    settings = {"jax_compilation_cache_dir": str(tmp_path), "jax_persistent_cache_min_compile_time_secs": 0}
    before = {name: getattr(jax.config, name) for name in settings}

    def configure(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    def cube(x):
        return x**3

    configure(settings)
    try:
        with watch_compilations(registry):
            for size in (2, 2, 3):
                jax.clear_caches()
                jax.jit(cube)(np.ones(size, np.float32))
    finally:
        configure(before)
    names = ("compilations", "compile_duration", "cache_hits")
    assert [watched.delta(f"/tapewatch/jax/{name}", function="jit(cube)") for name in names] == [2, 2, 1]


def test_only_a_further_program_for_the_same_function_is_a_recompilation(registry, watched):
    first, second = jax.jit(lambda x: x + 2), jax.jit(jax.grad(lambda x: (x * x).sum()))
    with watch_compilations(registry):
        first(np.ones(2)), second(np.ones(3)), first(np.ones(2))
        for size in (11, 12):  # JAX compiles its own functions for each shape.
            jnp.tanh(jnp.ones(size)) + jax.random.normal(jax.random.key(0), [size])
        watched.assert_no_retrace()
        for size in range(3, 8):
            first(np.ones(size))
    watched.assert_delta("/tapewatch/jax/recompilations", 5)
    with pytest.raises(AssertionError, match=r"Recompiled[^$]*jax/recompilations"):
        watched.assert_no_retrace()
    with pytest.raises(AssertionError, match="Recompiled"):
        watched.assert_no_retrace(function="jit(<lambda>)")


def test_a_step_that_was_warmed_up_before_the_watch_can_recompile(registry, watched):
    halve = jax.jit(lambda x: (x / 2).sum())
    halve(np.ones(2))
    with watch(halve, registry=registry) as step:
        step(np.ones(2))
        watched.assert_no_retrace()
        step(np.ones(3))
    watched.assert_delta("/tapewatch/jax/recompilations", 1)


def test_no_retrace_cannot_be_asserted_of_jax_without_a_watch(metrics):
    with pytest.raises(AssertionError, match=r"adapters.jax.watch_compilations\(\)"):
        metrics.assert_no_retrace()
    with watch_compilations():
        metrics.assert_no_retrace()


def test_the_phase_is_the_step_for_as_long_as_the_device_works(registry, watched):
    def phase():
        phases = ("startup", "data", "step", "compile", "evaluation", "other")
        (current,) = (name for name in phases if gauge(watched, "phase", phase=name))
        return current

    def loader(*batches):
        for batch in batches:
            seen.append(phase())
            yield batch

    @jax.jit
    def triple(x):
        seen.append(phase())
        return 3 * x

    seen, release = [], threading.Event()
    x = pending(release)
    with watch(triple, registry=registry) as step:
        try:
            for batch in step.batches(loader(x, x), size=lambda batch: 1):
                step(batch)
            with step.monitor.phase("evaluation"):
                release.set()
                step.flush()
                seen.append(phase())
        finally:
            release.set()
        seen.append(phase())
    # The second wait for data was hidden by the first step.
    assert seen == ["data", "compile", "step", "evaluation", "other"]
    assert (
        gauge(watched, "phase_time", phase="compile")
        >= watched.samples("/tapewatch/jax/compile_duration").sum / 2
    )


def test_the_automatic_watch_and_the_programs_own_count_once(metrics):
    jax_auto.install.__wrapped__()
    with jax_compilations._open[-1], watch_compilations():
        jax.jit(lambda x: x - 1)(np.float32(1))
    assert metrics.delta(COMPILATIONS) == 1
