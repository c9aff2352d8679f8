"""The callbacks, against what the real trainers count themselves."""

import copy
import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
import transformers
from torch.utils.data import DataLoader

from support.frameworks import TRAIN, counts, faults, gauge
from tapewatch.monitoring import adapters
from tapewatch.monitoring.adapters.pytorch import hooks as torch_hooks

scripts = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("trainer_scripts.py"))))
COUNTS = ("steps", "examples", "tokens", "epochs")
SAVES = "/tapewatch/checkpoint/duration"
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _ends_cleanly(watched):
    yield
    assert (faults(watched), torch_hooks.listeners) == (0, ())


@pytest.fixture
def hugging_face(registry, tmp_path):
    def train(account=None, **options):
        callback = adapters.transformers.Callback(registry=registry)
        return scripts.with_hugging_face(tmp_path, account or scripts.Account(), [callback], **options)

    return train


@pytest.fixture
def fit(registry, tmp_path):
    def train(account=None, package=lightning.pytorch, **options):
        callback = adapters.lightning.Callback(registry=registry)
        return scripts.with_lightning(tmp_path, account or scripts.Account(), package, [callback], **options)

    return train


def scalar(metrics, name):
    return metrics.value(TRAIN + "scalar", {"name": name, "model": "default"})


def last(log, key):
    return [entry[key] for entry in log if key in entry][-1]


@pytest.mark.parametrize("trainer", ["transformers", "lightning"])
def test_a_callback_measures_layers(trainer, registry, watched, tmp_path):
    callback = getattr(adapters, trainer).Callback(
        name="mine", sample_every=1, layers_every=1, registry=registry
    )
    if trainer == "lightning":
        scripts.with_lightning(tmp_path, scripts.Account(), lightning.pytorch, [callback])
    else:
        scripts.with_hugging_face(tmp_path, scripts.Account(), [callback], max_grad_norm=0.01)
    collected = registry.collect_metrics().point_set_map
    norms = [point.value for point in collected["/tapewatch/layer/gradient_norm"].points]
    assert sum(norm**2 for norm in norms) == pytest.approx(
        watched.value(TRAIN + "gradient_norm", model="mine") ** 2, rel=1e-4
    )
    for name in ("update_ratio", "sampled_time", "sampled_flops", "saved_activations"):
        points = collected[f"/tapewatch/layer/{name}"].points
        assert any(point.value > 0 and point.labels["root"] == "mine" for point in points), name


def test_hugging_face_with_accumulation(hugging_face, watched, tmp_path):
    account = hugging_face(max_grad_norm=0.01)
    log = account.values["log"]
    assert counts(watched, *COUNTS) == [8, 28, account.values["tokens_seen"], 2]
    assert counts(watched, "data_wait") == [14]
    for ours, theirs in (
        ("loss", "loss"),
        ("learning_rate", "learning_rate"),
        ("gradient_norm", "grad_norm"),
    ):
        assert gauge(watched, ours) == pytest.approx(last(log, theirs), rel=1e-6)
    assert scalar(watched, "eval_loss") == last(log, "eval_loss")
    assert [gauge(watched, name) for name in ("current_step", "planned_steps", "running")] == [8, 8, 0]
    assert watched.delta(SAVES, operation="save") == 2
    size = sum(file.stat().st_size for file in (tmp_path / "checkpoint-8").iterdir())
    assert watched.value("/tapewatch/checkpoint/size", operation="save") == size
    unwatched = scripts.with_hugging_face(tmp_path, scripts.Account(), max_grad_norm=0.01)
    assert account.values["weights"] == unwatched.values["weights"]


def test_hugging_face_stopped_and_resumed_within_an_epoch(hugging_face, watched, tmp_path):
    first = hugging_face(max_steps=2)
    assert counts(watched, *COUNTS) == [2, 8, first.values["tokens_seen"], 0]
    assert gauge(watched, "loss") == pytest.approx(sum(first.losses[-2:]) / 2)
    second = hugging_face(max_steps=5, resume=str(tmp_path / "checkpoint-2"))
    assert counts(watched, *COUNTS) == [5, 18, second.values["tokens_seen"], 1]
    assert (gauge(watched, "current_step"), counts(watched, "repeated_steps")) == (5, [0])


def test_hugging_face_leaves_out_padding_if_the_trainer_does(hugging_face, watched):
    account = hugging_face(max_steps=2, include_num_input_tokens_seen="non_padding")
    assert watched.delta(TRAIN + "tokens") == account.values["tokens_seen"] < account.counts["tokens"]


def test_fine_tuning_distilgpt2(registry, watched, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    callback = adapters.transformers.Callback(registry=registry)
    options = {"max_steps": 2, "optim": "sgd", "save_strategy": "no", "per_device_eval_batch_size": 4}
    trainer = scripts.hugging_face_trainer(tmp_path, model, scripts.Texts(14), [callback], **options)
    trainer.train()
    log = trainer.state.log_history
    assert counts(watched, *COUNTS) == [2, 8, trainer.state.num_input_tokens_seen, 0]
    assert gauge(watched, "loss") == pytest.approx(last(log, "loss"), rel=1e-6)
    assert gauge(watched, "gradient_norm") == pytest.approx(last(log, "grad_norm"), rel=1e-6)
    assert scalar(watched, "eval_loss") == last(log, "eval_loss")
    # Six for each weight of a matrix and each token, and a little for attention over so few.
    weights = sum(p.numel() for name, p in model.named_parameters() if p.ndim == 2 and "wpe" not in name)
    assert gauge(watched, "step_flops") == pytest.approx(
        6 * weights * log[0]["num_input_tokens_seen"], rel=0.01
    )


@pytest.mark.parametrize("package", [lightning.pytorch, pytorch_lightning])
def test_lightning_with_accumulation(fit, watched, tmp_path, package):
    account = fit(package=package)
    assert counts(watched, *COUNTS) == [account.counts[name] for name in COUNTS]
    assert counts(watched, "steps", "examples", "data_wait") == [8, 28, 14]
    assert gauge(watched, "loss") == account.losses[-1]  # An epoch's last step has one batch.
    assert gauge(watched, "gradient_norm") == pytest.approx(account.values["norm"], rel=1e-6)
    assert gauge(watched, "learning_rate") == account.values["rate"] == 0.005
    assert scalar(watched, "val_loss") == account.values["val_loss"]
    assert gauge(watched, "accuracy", split="validation") == 0.25
    assert [gauge(watched, name) for name in ("current_step", "planned_steps", "running")] == [8, 8, 0]
    assert watched.delta(SAVES, operation="save") == 2
    assert (
        watched.value("/tapewatch/checkpoint/size", operation="save")
        == (tmp_path / "epoch=1.ckpt").stat().st_size
    )
    unwatched = scripts.with_lightning(tmp_path, scripts.Account(), package)
    assert account.values["weights"] == unwatched.values["weights"]


def test_lightning_resumed_and_stopped_within_an_epoch(fit, watched, tmp_path):
    fit(max_epochs=1)
    account = fit(max_epochs=3, max_steps=6, resume=tmp_path / "epoch=0.ckpt")
    assert counts(watched, "steps", "examples", "epochs", "repeated_steps") == [6, 22, 1, 0]
    assert gauge(watched, "current_step") == account.counts["steps"] == 6
    assert gauge(watched, "loss") == pytest.approx(sum(account.losses[-2:]) / 2)


def test_lightning_with_two_optimizers_counts_steps_as_it_does(registry, watched):
    class Gan(lightning.pytorch.LightningModule):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False
            self.parts = torch.nn.ModuleList([torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)])

        def training_step(self, batch):
            self.losses = [part(batch).sum() for part in self.parts]
            for loss, optimizer in zip(self.losses, self.optimizers(), strict=True):
                self.manual_backward(loss)
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD(part.parameters()) for part in self.parts]

    callbacks = [adapters.lightning.Callback(registry=registry)]
    options = {
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
    }
    trainer = lightning.pytorch.Trainer(max_epochs=1, callbacks=callbacks, **options)
    trainer.fit(gan := Gan(), DataLoader(torch.ones(9, 2), 3))
    assert counts(watched, "steps", "examples") == [trainer.global_step, 9] == [6, 9]
    assert [gauge(watched, "loss"), scalar(watched, "optimizer_2/loss")] == [
        loss.item() for loss in gan.losses
    ]


@pytest.mark.parametrize("trainer", ["hugging_face", "fit"])
def test_an_error_passes_through_fails_the_step_and_ends_the_run(request, watched, trainer):
    class Failing(scripts.Account):
        def trained_on(self, ids):
            if len(self.losses) == 3:
                raise ZeroDivisionError("the model's own")

    with pytest.raises(ZeroDivisionError, match="the model's own"):
        request.getfixturevalue(trainer)(Failing())
    assert (counts(watched, "steps", "examples", "failed_steps"), gauge(watched, "running")) == ([1, 4, 1], 0)


@pytest.mark.parametrize("adapter", ["transformers", "lightning"])
def test_a_copy_of_a_callback_records_where_it_did(registry, watched, tmp_path, adapter):
    callback = getattr(adapters, adapter).Callback(name="mine", registry=registry)
    callback.patience = 3  # As a subclass would.
    twin = pickle.loads(pickle.dumps(copy.deepcopy(callback)))
    assert twin.patience == 3
    if adapter == "lightning":
        scripts.with_lightning(tmp_path, scripts.Account(), lightning.pytorch, [twin], max_steps=1)
    else:
        scripts.with_hugging_face(tmp_path, scripts.Account(), [twin], max_steps=1)
    assert watched.delta(TRAIN + "steps", model="mine") == 1
    with pytest.raises(ValueError, match="sample_every"):
        getattr(adapters, adapter).Callback(sample_every=0)
