"""A Keras run whose progress is on /metrics, on any backend. Only the digits come from tapewatch's runtime."""

import keras

from tapewatch import exporters
from tapewatch.monitoring.adapters.keras import Callback
from tapewatch.runtime.training import load_digits

keras.utils.set_random_seed(0)
data = load_digits()
x_train, x_test = (part.features.reshape(-1, 64) / 16 for part in (data.train, data.test))
model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])

with exporters.serve_prometheus(port=0) as server:
    print("Metrics at", server.url)
    callback = Callback(batch_size=64, examples=len(x_train))
    model.fit(x_train, data.train.labels, batch_size=64, epochs=8, callbacks=[callback], verbose=0)
    _, accuracy = model.evaluate(x_test, data.test.labels, callbacks=[callback], verbose=0)
print(f"Test accuracy {accuracy:.2%}")
