"""The drills. Each script starts from a run that has been training well, and never touches a metric itself."""

import itertools
import math
import os
import shutil
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ... import exporters, monitoring
from ... import runtime as tw
from ...monitoring import catalogue as c
from ...runtime.backends.cpu.native import _threads
from . import endings, gpus, layers
from .declaration import SHORT, Drills, falls, not_finite, older_than, rises, slower_than
from .receiver import unreliable_receiver

if TYPE_CHECKING:
    from .run import Run

DRILLS = Drills()
drill = DRILLS.declare
# The one beside Python belongs to the MPI that mpi4py loads, and need not be on the path.
_MPIEXEC = shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or "mpiexec"


# The wait after the end is what would let a wrong rule take a finished run for a stalled one.
@drill("None: the run finishes", falls(c.TRAIN_RUNNING), older_than(c.TRAIN_LAST_PROGRESS, SHORT.stall + 4),
       silent=True)  # fmt: skip
def healthy(run: "Run") -> None:
    trainer = run.trainer()
    trainer.fit(run.data, epochs=3, on_step=lambda loss: time.sleep(0.1))
    trainer.evaluate(run.data.test)


@drill("None: an evaluation takes long", rises(c.TRAIN_PHASE_TIME, by=SHORT.stall + 4, phase="evaluation"),
       silent=True)  # fmt: skip
def long_evaluation(run: "Run") -> None:
    with run.monitor.phase("evaluation"):
        time.sleep(86_400)


@drill("A MatMul hangs", older_than(c.TRAIN_LAST_PROGRESS, SHORT.stall), alert="RunStalled")
def run_stalled(run: "Run") -> None:
    with tw.faults.inject("op", "MatMul", delay=86_400):
        run.train()


@drill("A MatMul gives NaN", not_finite(c.TRAIN_LOSS), rises(c.NUMERICS_ORIGINS, op="MatMul"),
       rises(c.NUMERICS_REPLAYS), alert="LossNotFinite")  # fmt: skip
def loss_not_finite(run: "Run") -> None:
    with tw.faults.inject("op", "MatMul", nan=True):
        run.train()


@drill("The labels become wrong", rises(c.TRAIN_LOSS), alert="LossDiverged",
       prepare=lambda run: run.train(100, pace=0))  # fmt: skip
def loss_diverged(run: "Run") -> None:
    run.train(10)
    run.train(wrong_labels=True)


@drill("One MatMul fails, once", rises(c.OP_ERRORS, op="MatMul", code="INTERNAL"), rises(c.TRAIN_FAILED_STEPS),
       rises(c.FAULTS_INJECTED), alert="OpErrors")  # fmt: skip
def op_errors(run: "Run") -> None:
    with tw.faults.inject("op", "MatMul", error="INTERNAL", times=1):
        run.train()


@drill("Each update takes 0.3 s", slower_than(c.TRAIN_STEP_DURATION, 0.25), alert="SlowSteps")
def slow_steps(run: "Run") -> None:
    run.train(300, pace=0)  # The alert compares with the run's mean, which these keep low.
    with tw.faults.inject("op", "ResourceApplyAdam", delay=0.3):
        run.train()


@drill("Each batch comes 0.3 s late", slower_than(c.TRAIN_DATA_WAIT, 0.25), alert="InputBound")
def input_bound(run: "Run") -> None:
    run.train(data_delay=0.3)


@drill("Each step of rank 1 takes 0.3 s longer", slower_than(c.COLLECTIVE_WAIT, 0.1), alert="Straggler",
       targets=2, launcher=(_MPIEXEC, "-n", "2"), needs=["mpi4py", "threadpoolctl"])  # fmt: skip
def straggler(run: "Run") -> None:
    if tw.distribute.rank() == 1:
        with tw.faults.inject("op", "ResourceApplyAdam", delay=0.3):
            run.train()
    run.train()


@drill("Each step keeps a tensor", rises(c.TENSOR_LIVE, by=SHORT.memory_growth), alert="MemoryGrowth")
def memory_growth(run: "Run") -> None:
    run.leak(3 * SHORT.memory_growth / SHORT.window, lambda size: tw.ones([size], tw.uint8))


@drill("Kernels are refused memory and a thread, and a thread loses its core", rises(c.KERNEL_ALLOCATION_ERRORS),
       rises(c.KERNEL_THREAD_ERRORS), rises(c.KERNEL_STALLS))  # fmt: skip
def kernel_errors(run: "Run") -> None:
    _threads.set_count(2)  # Drills run with one, since dozens of them share the machine.
    x = tw.ones([2**18])
    with tw.faults.inject("allocator", "Exp", error="RESOURCE_EXHAUSTED"), suppress(tw.errors.OpError):
        tw.exp(x)
    with tw.faults.inject("pool", "Exp", error="RESOURCE_EXHAUSTED"):
        tw.exp(x)
    with tw.faults.inject("pool", "Exp", delay=0.5):
        run.train(each_step=lambda: tw.exp(x))


@drill("A function gets a new int at each call", rises(c.FUNCTION_TRACES, by=SHORT.retraces, reason="python_value"),
       alert="RetraceStorm")  # fmt: skip
def retrace_storm(run: "Run") -> None:
    @tw.function
    def scaled(x: tw.Tensor, step: int) -> tw.Tensor:
        return x * float(step)

    steps = itertools.count()
    run.train(each_step=lambda: [scaled(tw.constant(1.0), next(steps)) for _ in range(4)])


@drill("The fusion pass fails, once", rises(c.PASS_ERRORS, pass_name="fusion"), rises(c.FUNCTION_ERRORS),
       alert="PassFailure")  # fmt: skip
def pass_failure(run: "Run") -> None:
    with tw.faults.inject("pass", "fusion", error="INTERNAL", times=1):
        run.train(traced=True)


@drill("A receiver refuses, rejects and hangs up", rises(c.EXPORT_FAILURES, exporter="otlp"),
       rises(c.EXPORT_REJECTED_POINTS), rises(c.EXPORT_UNCONFIRMED), alert="ExportFailing")  # fmt: skip
def export_failing(run: "Run") -> None:
    # A delta that may have arrived is not sent again, so the export that meets the hang-up ends there.
    with unreliable_receiver() as url, exporters.push_otlp(url, interval=0.5, temporality="delta"):
        run.train()


@drill("A label gets a new value at each step", rises(c.MONITORING_OVERFLOWS), alert="CardinalityOverflow")
def cardinality_overflow(run: "Run") -> None:
    batches, ids = monitoring.Counter("/drill/batches", "Batches seen.", "id", max_cells=5), itertools.count()
    run.train(each_step=lambda: batches.get_cell(str(next(ids))).increase_by(1))


@drill("The disk is full for one save", rises(c.CHECKPOINT_ERRORS, operation="save"),
       rises(c.FILE_ERRORS, code="RESOURCE_EXHAUSTED"), alert="CheckpointFailing")  # fmt: skip
def checkpoint_failing(run: "Run") -> None:
    checkpoints = tw.training.Checkpoints(run.folder / "checkpoints")
    run.trainer().fit(run.data, 1, checkpoints=checkpoints)
    # It tries the disk, which must not be full yet.
    checkpoints.open(run.model, run.optimizer, run.data, 128, 0)
    with tw.faults.inject("file", "append", error="RESOURCE_EXHAUSTED", times=1):
        run.trainer().fit(run.data, 10_000, on_step=lambda loss: time.sleep(0.1), checkpoints=checkpoints)


@drill("A checkpoint and a saved function are cut short", rises(c.CHECKPOINT_PASSED_OVER),
       rises(c.SAVED_MODEL_ERRORS, operation="load"))  # fmt: skip
def damaged_files(run: "Run") -> None:
    manager = tw.train.CheckpointManager(
        tw.train.Checkpoint(model=run.model), run.folder / "checkpoints", None
    )
    manager.save()
    newest = manager.save()
    specs = [tw.TensorSpec((None, *run.data.example_shape))]
    tw.saved_model.save(run.model, run.folder / "saved", specs)
    for path in [str(newest), *map(str, (run.folder / "saved").iterdir())]:
        os.truncate(path, os.path.getsize(path) // 2)
    manager.restore_or_initialize()
    with suppress(tw.errors.OpError):
        tw.saved_model.load(run.folder / "saved")
    run.train()


@drill("A data set's stage fails, once", rises(c.DATA_ERRORS, code="DATA_LOSS"))
def data_errors(run: "Run") -> None:
    numbers = tw.data.Dataset.range(4).batch(2).prefetch(1)
    with tw.faults.inject("data", "batch", error="DATA_LOSS", times=1), suppress(tw.errors.DataLossError):
        list(numbers)
    run.train(each_step=lambda: list(numbers))


@drill("A derivative rule fails", rises(c.GRADIENT_ERRORS, op="MatMul"), rises(c.TRAIN_FAILED_STEPS),
       alert="StepsFailing")  # fmt: skip
def gradient_errors(run: "Run") -> None:
    with tw.faults.inject("gradient", "MatMul", error="INTERNAL", times=1):
        run.train()


@drill("An async op fails, and one is cancelled", rises(c.EXECUTOR_ERRORS, code="UNAVAILABLE"),
       rises(c.EXECUTOR_DISCARDED_NODES), rises(c.EXECUTOR_CANCELLED_NODES))  # fmt: skip
def executor_errors(run: "Run") -> None:
    executor, manager = tw.Executor(enable_async=True), tw.CancellationManager()
    # The delay lets other ops queue up behind the one that fails.
    with tw.faults.inject("executor", "MatMul", error="UNAVAILABLE", delay=0.3, times=3):
        run.train(5, executor=executor)
    manager.start_cancel()
    with suppress(tw.errors.CancelledError), manager:
        run.model(tw.zeros([1, *run.data.example_shape]))
    run.train(executor=executor)


@drill("A copy to another device fails", rises(c.DEVICE_COPY_ERRORS, destination="CPU:1"))
def copy_errors(run: "Run") -> None:
    two_cpus = tw.Context(cpus=2)

    def copy() -> None:
        with two_cpus, suppress(tw.errors.UnavailableError):
            tw.devices.copy(tw.ones([256]), "CPU:1")

    with two_cpus, tw.faults.inject("device", "CPU:1", error="UNAVAILABLE", times=1):
        copy()
    run.train(each_step=copy)


@drill("A sample is NaN, and a gauge's callback raises", rises(c.MONITORING_DROPPED_SAMPLES),
       rises(c.MONITORING_CALLBACK_ERRORS))  # fmt: skip
def bad_measurements(run: "Run") -> None:
    margin = monitoring.Sampler(
        "/drill/margin", monitoring.ExponentialBuckets(0.1, 2, 4), "A batch's margin."
    )
    hit_rate = monitoring.CallbackGauge("/drill/hit_rate", "Hits over lookups, of which there are none.")
    hit_rate.get_cell().set(lambda: 0 / 0)
    run.train(each_step=lambda: margin.get_cell().add(math.nan))


@drill("A PyTorch run diverges, and one loss is no scalar", not_finite(c.TRAIN_LOSS),
       rises(c.TRAIN_NONFINITE_GRADIENTS), rises(c.ADAPTER_ERRORS, part="loss"), rises(c.TORCH_SAMPLED_STEPS),
       alert="LossNotFinite", needs=["torch"])  # fmt: skip
def torch_diverges(run: "Run") -> None:
    import torch

    from ...monitoring.adapters.torch import watch

    x = torch.tensor(run.data.train.features[:128]).flatten(1).float()
    model = torch.nn.Linear(x.shape[1], x.shape[1])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e6)
    with watch(model, optimizer, ops_every=5) as watched:
        watched.record_loss(model(x))
        for batch in watched.batches(itertools.repeat(x)):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(batch), batch)
            loss.backward()
            optimizer.step()
            watched.record_loss(loss)
            time.sleep(0.1)


@drill("One PyTorch step's gradients hold NaN", rises(c.TRAIN_NONFINITE_GRADIENTS), alert="GradientsNotFinite",
       needs=["torch"])  # fmt: skip
def torch_bad_gradient(run: "Run") -> None:
    import torch

    from ...monitoring.adapters.torch import watch

    # The bad gradient goes to a weight that the later steps do not use, so their loss is finite.
    model = torch.nn.ParameterList([torch.ones(4), torch.zeros(4)])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    with watch(model, optimizer) as watched:
        for step in itertools.count():
            optimizer.zero_grad()
            loss = model[0].square().sum() + (model[1].abs().sqrt().sum() if step == 0 else 0)
            loss.backward()
            optimizer.step()
            watched.record_loss(loss)
            time.sleep(0.1)


@drill("A JAX run diverges", not_finite(c.TRAIN_LOSS), rises(c.JAX_COMPILATIONS), alert="LossNotFinite",
       needs=["jax"])  # fmt: skip
def jax_diverges(run: "Run") -> None:
    import jax

    from ...monitoring.adapters.jax import watch

    def descend(weights: Any, x: Any) -> tuple[Any, Any]:
        loss, gradient = jax.value_and_grad(lambda w: ((x @ w - x) ** 2).mean())(weights)
        return weights - 1e6 * gradient, loss

    jax.config.update("jax_platforms", "cpu")  # JAX would reserve most of a GPU that a real run may need.
    x = run.data.train.features[:128].reshape(128, -1).astype("float32")
    weights = jax.numpy.zeros((x.shape[1], x.shape[1]))
    with watch(jax.jit(descend)) as step:
        for batch in step.batches(itertools.repeat(x)):
            weights, _ = step(weights, batch)
            time.sleep(0.1)


DRILLS |= endings.DRILLS | gpus.DRILLS | layers.DRILLS
