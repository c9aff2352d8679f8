import math
import threading

import keras
import pytest

from support.frameworks import counts, digits, faults, gauge, logged, run_example
from tapewatch import exporters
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
        assert gauge(scraped, "loss") == last["loss"]
        assert gauge(scraped, "accuracy", split="train") == last["accuracy"]
        assert gauge(scraped, "accuracy", split="validation") == last["val_accuracy"]
        assert gauge(scraped, "accuracy", split="test") == 0
        assert (gauge(scraped, "learning_rate"), gauge(scraped, "running"), faults(scraped)) == (0.25, 0, 0)
    assert weights == fit()[1]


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
