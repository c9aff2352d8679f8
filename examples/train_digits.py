"""Trains an MLP on the digits, with metrics at the printed URL. The one argument is a port, 9464 by default."""

import sys

import tapewatch.runtime as tw
from tapewatch import exporters

tw.random.set_seed(0)
data = tw.training.load_digits()
model = tw.nn.Sequential(
    [tw.nn.Flatten(), tw.nn.Dense(256, "relu"), tw.nn.Dense(128, "relu"), tw.nn.Dense(10)]
)
trainer = tw.training.Trainer(model, tw.optimizers.Adam(0.001))

with exporters.serve_prometheus(port=int(sys.argv[1]) if sys.argv[1:] else 9464) as server:
    print("Metrics at", server.url)
    trainer.fit(data, epochs=40, batch_size=128)
    print(f"Test accuracy {trainer.evaluate(data.test).accuracy:.2%}")
