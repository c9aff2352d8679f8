import math
import threading
import time

import keras
import numpy as np
import pytest

from support.frameworks import TRAIN, counts, digits, faults, gauge, logged, run_example
from tapewatch import exporters
from tapewatch.monitoring.adapters.automatic import keras as keras_auto
from tapewatch.monitoring.adapters.keras import Callback

X, Y = digits()


def build(rate=0.01, **options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(16, "relu"), keras.layers.Dropout(0.1), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential(layers)
    model.compile(
        keras.optimizers.SGD(rate), "sparse_categorical_crossentropy", metrics=["accuracy"], **options
    )
    return model


def test_a_scrape_has_exact_counts_and_the_weights_are_bit_identical(metrics, registry):
    def fit(*callbacks):
        model = build(keras.optimizers.schedules.PiecewiseConstantDecay([9], [0.5, 0.25]))
        model.fit(X, Y, 64, epochs=3, callbacks=list(callbacks), validation_data=(X[:64], Y[:64]), verbose=0)
        return model, [weights.tobytes() for weights in model.get_weights()]

    callback = Callback(batch_size=64, examples=200, sample_every=3, registry=registry)
    with exporters.serve_prometheus(port=0, registry=registry) as server:
        scraped = metrics.watch(server.url)
        model, weights = fit(callback)
        last = {name: values[-1] for name, values in model.history.history.items()}
        assert counts(scraped, "steps", "step_duration", "examples", "epochs") == [12, 12, 600, 3]
        assert scraped.value(TRAIN + "scalar", name="validation_loss") == last["val_loss"]
        assert gauge(scraped, "accuracy", split="train") == last["accuracy"]
        assert gauge(scraped, "accuracy", split="validation") == last["val_accuracy"]
        assert gauge(scraped, "accuracy", split="test") == 0
        assert (gauge(scraped, "learning_rate"), gauge(scraped, "running"), faults(scraped)) == (0.25, 0, 0)
    assert weights == fit()[1]


class Uneven(keras.utils.PyDataset):
    """Batches of different sizes, whose losses under a model that gives 0 are 1, 4, 9 and 16."""

    SIZES = (8, 3, 8, 3)

    def __init__(self, delay=0.0):
        super().__init__()
        self.delay = delay

    def __len__(self):
        return len(self.SIZES)

    def __getitem__(self, index):
        time.sleep(self.delay)
        shape = (self.SIZES[index], 1)
        return np.zeros(shape, np.float32), np.full(shape, index + 1, np.float32)


def constant_model(kind=keras.Model):
    inputs = keras.Input([1])
    model = kind(inputs, keras.layers.Dense(1, use_bias=False)(inputs))
    model.compile("sgd", "mse")
    return model


def recording_losses(callback):
    losses, record = [], callback.monitor.record_loss
    callback.monitor.record_loss = lambda loss: (losses.append(loss), record(loss))
    return losses


@pytest.mark.parametrize("interrupted_by_evaluations", [False, True])
def test_on_any_backend_the_loss_and_size_are_each_steps_own(metrics, interrupted_by_evaluations):
    class Evaluates(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 1:
                self.model.evaluate(np.zeros((40, 1)), np.full((40, 1), 30), batch_size=8, verbose=0)

    callback, model = Callback(), constant_model()
    losses = recording_losses(callback)
    others = [Evaluates()] * interrupted_by_evaluations
    model.fit(Uneven(), epochs=2, shuffle=False, callbacks=[callback, *others], verbose=0)
    assert losses == pytest.approx([1, 4, 9, 16] * 2)
    assert (counts(metrics, "steps", "examples"), faults(metrics)) == ([8, 44], 0)
    assert not {"save", "save_weights", "reset_metrics"} & vars(model).keys()


def test_on_any_backend_time_goes_to_its_phase_and_a_resumed_fit_knows_its_place(registry, watched, tmp_path):
    spent = {"checkpoint": 0.0, "evaluation": 0.0}

    def pause(phase):
        began = time.perf_counter()
        time.sleep(0.05)
        assert gauge(watched, "phase", phase=phase) == 1
        spent[phase] += time.perf_counter() - began

    class SlowToSave(keras.Model):
        def save_weights(self, *args, **kwargs):
            pause("checkpoint")
            super().save_weights(*args, **kwargs)

    slow = keras.callbacks.LambdaCallback()
    slow.on_test_batch_begin = lambda batch, logs: pause("evaluation")
    saves = keras.callbacks.ModelCheckpoint(tmp_path / "model.weights.h5", save_weights_only=True)
    model, callbacks = constant_model(SlowToSave), [Callback(registry=registry), slow, saves]
    options = {"initial_epoch": 3, "epochs": 5, "validation_data": Uneven()[0], "verbose": 0}
    began = time.perf_counter()
    model.fit(Uneven(delay=0.01), callbacks=callbacks, **options)
    elapsed = time.perf_counter() - began
    for phase, seconds in spent.items():
        assert gauge(watched, "phase_time", phase=phase) >= seconds >= 0.1
    in_steps = gauge(watched, "phase_time", phase="step")
    assert in_steps > 0
    assert watched.delta(TRAIN + "phase_time") <= elapsed
    if keras.backend.backend() == "jax":
        assert min(gauge(watched, "phase_time", phase=phase) for phase in ("data", "compile")) > 0.01
    place = [gauge(watched, name) for name in ("steps", "current_step", "planned_steps", "progress")]
    assert (place, faults(watched)) == ([8, 20, 20, 1], 0)
    watched.assert_samples("/tapewatch/checkpoint/duration", count=2, operation="save")
    assert watched.value("/tapewatch/checkpoint/size") == (tmp_path / "model.weights.h5").stat().st_size


def test_a_step_that_raises_is_counted_and_ends_the_run(metrics):
    class Fails(keras.Model):
        calls = 0

        def train_step(self, data):
            type(self).calls += 1
            if self.calls == 3:
                raise ArithmeticError("third step")
            return {"loss": keras.ops.convert_to_tensor(0.5)}

    model, callback = constant_model(Fails), Callback()
    with pytest.raises(ArithmeticError, match="third step"):
        model.fit(Uneven(), callbacks=[callback], verbose=0)
    metrics.wait_for(lambda: counts(metrics, "steps") == [2], timeout=60)
    with callback._lock:  # Keras's threads outlive the fit.
        assert not gauge(metrics, "running")
    # This train_step tells no sizes, and its logs hold the loss itself.
    assert (counts(metrics, "failed_steps", "examples"), gauge(metrics, "loss")) == ([1, 0], 0.5)
    assert "save" not in vars(model)


@pytest.fixture
def automatic(monkeypatch):
    for name in ("fit", "evaluate"):
        monkeypatch.setattr(keras.Model, name, getattr(keras.Model, name))
    keras_auto.SCRIPT_MONITORS.clear()
    keras_auto.install.__wrapped__()


@pytest.mark.parametrize("style", ["none", "list", "positional", "container", "ours"])
def test_an_unedited_fit_is_counted_once(metrics, automatic, style):
    model, theirs = constant_model(), [keras.callbacks.TerminateOnNaN()]
    x, y = np.zeros((20, 1)), np.ones((20, 1))
    if style == "positional":
        model.fit(x, y, 8, 2, 0, theirs)
    else:
        container = keras.callbacks.CallbackList(theirs, add_history=True, model=model, epochs=2, steps=3)
        callbacks = {"none": None, "list": theirs, "container": container}.get(style, [])
        callbacks = [Callback()] if style == "ours" else callbacks
        model.fit(x, y, 8, 2, verbose=0, callbacks=callbacks, validation_data=(x, y))
        assert len(container.callbacks) == 2
    model.evaluate(x, 3 * y, verbose=0)
    assert (counts(metrics, "steps", "examples", "epochs"), len(theirs)) == ([6, 40, 2], 1)
    assert (
        metrics.value(TRAIN + "scalar", name="test_loss"),
        gauge(metrics, "running"),
        faults(metrics),
    ) == (
        9,
        0,
        0,
    )
    assert not keras_auto.SCRIPT_MONITORS


def test_an_unedited_fit_ends_its_run_whatever_raises(metrics, automatic):
    fails = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        constant_model().fit(Uneven(), callbacks=[fails], verbose=0)
    assert (counts(metrics, "steps"), gauge(metrics, "running")) == ([4], 0)


def test_several_steps_in_one_execution_count_one_by_one(metrics):
    model = build(steps_per_execution=3)
    model.fit(X, Y, 64, epochs=2, callbacks=[Callback(batch_size=64, examples=200)], verbose=0)
    assert counts(metrics, "steps", "examples") == [int(model.optimizer.iterations), 400]


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
def test_tf_data_of_unknown_length(metrics):
    import tensorflow as tf

    data = tf.data.Dataset.from_tensor_slices((X, Y)).filter(lambda x, y: True).batch(50)
    build().fit(data, epochs=2, callbacks=[Callback(batch_size=50)], shuffle=False, verbose=0)
    assert (counts(metrics, "steps", "examples", "epochs"), faults(metrics)) == ([8, 400, 2], 0)
    assert (gauge(metrics, "current_step"), gauge(metrics, "planned_steps")) == (8, 8)


@pytest.mark.skipif(
    keras.backend.backend() == "tensorflow", reason="there, Keras itself waits for each batch"
)
def test_the_loop_does_not_wait_for_a_batchs_results(metrics):
    readers = []

    class Result:
        def __float__(self):
            readers.append(threading.current_thread())
            return math.nan

    callbacks = keras.callbacks.CallbackList([Callback()], model=build())
    callbacks.on_train_begin()
    callbacks.on_train_batch_begin(0)
    callbacks.on_train_batch_end(0, {"loss": Result()})
    callbacks.on_train_end()
    assert readers
    assert threading.current_thread() not in readers
    assert math.isnan(gauge(metrics, "loss"))


def test_a_late_batch_does_not_replace_a_newer_loss_and_faults_stay_inside(metrics, caplog):
    callback = Callback()
    callback.set_model(build())
    for batch in range(4):
        callback.on_train_batch_begin(batch)
    for batch, loss in [(1, 0.5), (0, 2.0), (2, "high"), (3, "low")]:
        callback.on_train_batch_end(batch, {"loss": loss})
    assert (counts(metrics, "steps"), gauge(metrics, "loss")) == ([4], 0.5)
    assert (faults(metrics, adapter="keras", part="loss"), len(logged(caplog))) == (2, 1)


def test_the_example(metrics):
    run_example("watch_keras.py")
    assert counts(metrics, "steps", "examples") == [184, 11504]
    assert gauge(metrics, "accuracy", split="test") > 0.9
