"""The same training with a loop of your own. Ops are measured in any case; TrainingMonitor adds steps and loss."""

import tapewatch.runtime as tw
from tapewatch import exporters, monitoring

tw.random.set_seed(0)
data = tw.training.load_digits()
model, optimizer = tw.training.mlp(data), tw.optimizers.Adam(0.001)
weights = model.trainable_variables

with exporters.serve_prometheus(port=0) as server, monitoring.TrainingMonitor() as monitor:
    print("Metrics at", server.url)
    for epoch in range(40):
        for x, y in monitor.batches(data.train.batches(128, seed=epoch)):
            with monitor.step(examples=len(x)):
                with tw.GradientTape() as tape:
                    loss = tw.reduce_mean(tw.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
                optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            monitor.record_loss(loss)

x, y = next(data.test.batches(len(data.test)))
print(f"Test accuracy {(tw.argmax(model(x), axis=1) == y).numpy().mean():.2%}")
