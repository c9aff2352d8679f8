"""An assertion that could not have seen its subject must fail. JAX's cases are with its adapter's."""

import pytest

from support.frameworks import require_modules
from tapewatch import exporters
from tapewatch.monitoring import TrainingMonitor, catalogue
from tapewatch.monitoring.testing import Metrics

UNSEEN = "could not have seen its subject"


def test_a_budget_of_ops_fails_after_steps_that_ran_none_of_ours(registry, watched):
    import tapewatch.runtime  # noqa: F401

    watched.assert_ops_at_most(0)
    with TrainingMonitor(registry=registry) as monitor:
        monitor.record_step(0.1)
    with pytest.raises(AssertionError, match=f"{UNSEEN}.*another framework"):
        watched.assert_ops_at_most(0)
    catalogue.OP_EXECUTIONS.on(registry).get_cell("Relu", "CPU:0").increase_by(1)
    watched.assert_ops_at_most(0, op="MatMul")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("train/failed_steps", "No TrainingMonitor"),
        ("gpu/ecc_errors", "No GPU"),
        ("jax/compilations", "adapters.jax.watch"),
        ("torch/recompilations", "adapters.torch.watch"),
        ("torch/sampled_op_duration", "ops_every"),
    ],
)
def test_a_budget_fails_where_nothing_measures(watched, name, reason):
    with pytest.raises(AssertionError, match=f"{UNSEEN}.*{reason}"):
        watched.assert_at_most("/tapewatch/" + name, 0)


def test_a_scrape_shows_what_its_process_could_see(registry):
    TrainingMonitor(registry=registry)
    with exporters.serve_prometheus(port=0, registry=registry) as server:
        scraped = Metrics(server.url)
        scraped.assert_at_most("/tapewatch/train/failed_steps", 0)
        for assertion in (scraped.assert_no_retrace, lambda: scraped.assert_ops_at_most(0)):
            with pytest.raises(AssertionError, match=f"{UNSEEN}.*runtime is not in use"):
                assertion()
        catalogue.TORCH_WATCHING_COMPILATIONS.on(registry).get_cell().set(True)
        scraped.assert_no_retrace()
        catalogue.TORCH_RECOMPILATIONS.on(registry).get_cell("forward").increase_by(5)
        with pytest.raises(AssertionError, match=r"Recompiled\n.*\n.*torch_recompilations\S* +0 +5"):
            scraped.assert_no_retrace()


def test_a_mistyped_scalar_does_not_read_zero(registry, watched):
    TrainingMonitor(registry=registry).record_scalar("validation_loss", 2)
    with pytest.raises(AssertionError, match="Did you mean 'validation_loss'"):
        watched.value("/tapewatch/train/scalar", name="val_loss")


def test_the_passing_of_time_is_no_change(registry, watched):
    with TrainingMonitor(registry=registry):
        watched.reset()
        watched.wait_for(lambda: watched.delta("/tapewatch/train/phase_time") > 0, timeout=60)
        watched.assert_only_changed()


def test_with_the_real_pytorch(run_python):
    require_modules("torch")
    run_python("""
        import gc
        gc.disable()  # It would add seconds to the imports.
        import pytest, torch
        import tapewatch.runtime
        from tapewatch.monitoring import adapters
        from tapewatch.monitoring.testing import Metrics

        OPS = "/tapewatch/torch/sampled_op_duration"
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        def train(forward, batches):
            for x in batches:
                forward(x).sum().backward()
                optimizer.step()

        with Metrics() as idle:
            pass
        with Metrics() as unwatched:
            train(torch.compile(model, backend="eager", dynamic=False), [torch.ones(n, 2) for n in (2, 3)])
        idle.assert_ops_at_most(0)
        with pytest.raises(AssertionError, match="another framework did the work"):
            unwatched.assert_ops_at_most(0)
        with pytest.raises(AssertionError, match="torch.compile are seen only after"):
            unwatched.assert_no_retrace()

        adapters.torch.watch_compilations()
        compiled = torch.compile(lambda x: model(x), backend="eager", dynamic=False)
        with Metrics() as once:
            train(compiled, [torch.ones(2, 2)] * 2)
        once.assert_no_retrace()
        with Metrics() as again:
            train(compiled, [torch.ones(3, 2)])
        with pytest.raises(AssertionError, match="Recompiled"):
            again.assert_no_retrace()

        with Metrics() as sampled, adapters.torch.watch(model, optimizer, ops_every=1) as run:
            train(model, run.batches([torch.ones(1, 2)] * 2))
        sampled.assert_at_most(OPS, 2, torch_op="aten::linear")
        sampled.assert_at_most(OPS, 0, torch_op="aten::conv2d")
        with pytest.raises(AssertionError, match="PyTorch has no op 'aten::Linaer'. Did you mean 'aten::linear'"):
            sampled.assert_at_most(OPS, 0, torch_op="aten::Linaer")
    """)
