"""A PyTorch loop whose progress is on /metrics. Only the digits come from tapewatch's runtime."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tapewatch import exporters
from tapewatch.monitoring.adapters.torch import watch
from tapewatch.runtime.training import load_digits

torch.manual_seed(0)
data = load_digits()
train, test = (
    TensorDataset(torch.tensor(part.features / 16).float().flatten(1), torch.tensor(part.labels))
    for part in (data.train, data.test)
)
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

with exporters.serve_prometheus(port=0) as server, watch(model, optimizer) as run:
    print("Metrics at", server.url)
    loader = run.batches(DataLoader(train, batch_size=64, shuffle=True))
    for _ in range(10):
        for x, y in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            run.record_loss(loss)

    x, y = test.tensors
    accuracy = (model(x).argmax(1) == y).float().mean().item()
    run.record_accuracy(accuracy, split="test")
print(f"Test accuracy {accuracy:.2%}")
