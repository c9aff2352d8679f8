"""The PyTorch adapter on a real GPU. `make test-gpu` runs these."""

import pytest

from support.frameworks import TRAIN, counts, faults, gauge, phase_times

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    import torch  # Here, so that collecting the other tests does not import it.

    return torch


@pytest.fixture
def training(torch, registry):
    """Gives an open watch, its model and its optimizer, and a batch that keeps the device busy."""
    from tapewatch.monitoring.adapters.torch import watch

    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True, capturable=True)
    with watch(model, optimizer, sample_every=2, registry=registry) as run:
        yield run, model, optimizer, torch.randn(8192, 4096, device="cuda")


def step(model, optimizer, x):
    optimizer.zero_grad()
    (loss := model(x).square().mean()).backward()
    optimizer.step()
    return loss


def test_the_adapter_never_synchronizes(torch, training, watched):
    run, model, optimizer, x = training
    scaler = torch.amp.GradScaler(init_scale=2.0**40)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in run.batches([x] * 40):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16):
                loss = model(batch).square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
            scaler.step(optimizer)
            scaler.update()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    run.close()
    skipped = 41 - int(scaler.get_scale()).bit_length()
    assert counts(watched, "steps", "skipped_steps", "nonfinite_gradients") == [40, skipped, 0]
    assert [gauge(watched, "loss"), gauge(watched, "gradient_norm")] == pytest.approx(
        [loss.item(), norm.item()]
    )
    assert faults(watched) == 0


def test_steps_and_phases_have_the_devices_time(torch, training, watched):
    run, model, optimizer, x = training
    step(model, optimizer, x).item()
    step(model, optimizer, x).item()
    with run.monitor.phase("evaluation"):
        watched.reset()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(4)] for _ in range(20)]
    for marks, batch in zip(events, run.batches([x] * 20), strict=True):
        marks[0].record()
        loss = model(batch).square().mean()
        marks[1].record()
        loss.backward()
        marks[2].record()
        optimizer.step()
        marks[3].record()
    run.close()
    torch.cuda.synchronize()
    for index, phase in enumerate(("forward", "backward")):
        own = sum(marks[index].elapsed_time(marks[index + 1]) for marks in events) / 1000
        assert phase_times(watched)[phase] == pytest.approx(own, rel=0.1)
    whole = events[0][0].elapsed_time(events[-1][-1]) / 1000
    assert watched.samples(TRAIN + "step_duration").sum == pytest.approx(whole, rel=0.1)


def test_a_graph_can_be_captured(torch, training, watched):
    run, model, optimizer, x = training
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(4):
            step(model, optimizer, x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = step(model, optimizer, x)
    graph.replay()
    assert loss.isfinite().item()
    run.close()
    assert (counts(watched, "steps"), faults(watched)) == ([5], 0)


def test_the_allocator_and_its_failures(torch, training, watched):
    run, model, optimizer, x = training
    step(model, optimizer, x)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(2**44, dtype=torch.uint8, device="cuda")
    run.close()
    assert watched.value("/tapewatch/torch/out_of_memory_errors") == torch.cuda.memory_stats()["num_ooms"] > 0
    assert (
        watched.value("/tapewatch/torch/memory_peak", torch_device="cuda:0")
        == torch.cuda.max_memory_allocated()
    )
