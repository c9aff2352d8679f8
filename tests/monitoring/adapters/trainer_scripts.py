"""Training scripts as their users write them, with no word of tapewatch. Each returns its own account."""

import hashlib
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

VOCABULARY = 16


class Account:
    """What a script did by its own count, and the time that it planted in each phase by its own clock."""

    def __init__(self, **delays):
        self.delays, self.counts, self.times = delays, Counter(), Counter()
        self.rows, self.losses, self.values = [], [], {}

    def dawdle(self, phase):
        if seconds := self.delays.get(phase):
            with self.timing(phase):
                time.sleep(seconds)

    @contextmanager
    def timing(self, phase):
        began = time.perf_counter()
        yield
        self.times[phase] += time.perf_counter() - began

    def trained_on(self, ids):
        self.counts.update(examples=len(ids), tokens=ids.numel())
        self.rows += ids[:, 0].tolist()
        self.dawdle("forward")

    def finish(self, model, **values):
        weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
        self.values = {**values, "weights": hashlib.sha256(weights).hexdigest()}
        return self


class Texts(Dataset):
    """Each begins with its index, and they differ in length."""

    def __init__(self, count, account=None):
        self.count, self.account = count, account

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.account:
            self.account.dawdle("data")
        return {"input_ids": (torch.arange(3 + index % 5) * 3 + index) % VOCABULARY}


def pad(rows):
    ids = nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True, padding_value=-1)
    return {
        "input_ids": ids.clamp(min=0),
        "attention_mask": (ids >= 0).long(),
        "labels": ids.where(ids >= 0, -100),
    }


class Bigram(nn.Module):
    def __init__(self, account):
        super().__init__()
        torch.manual_seed(0)
        self.account = account
        self.layers = nn.Sequential(nn.Embedding(VOCABULARY, 8), nn.Dropout(0.1), nn.Linear(8, VOCABULARY))

    def forward(self, input_ids, attention_mask, labels):
        logits = self.layers(input_ids[:, :-1])
        loss = nn.functional.cross_entropy(logits.mT, labels[:, 1:])
        if self.training:
            self.account.trained_on(input_ids)
            self.account.losses.append(loss.item())
        else:
            self.account.dawdle("evaluation")
        return {"loss": loss}

    def state_dict(self, *args, **kwargs):
        self.account.dawdle("checkpoint")
        return super().state_dict(*args, **kwargs)


def plain_ddp(folder, account, has_buffers=False):
    class Saved:
        def __reduce__(self):
            account.dawdle("checkpoint")
            return int, ()

    module = Bigram(account)
    if has_buffers:
        module.register_buffer("running_mean", torch.zeros(3))
    model = nn.parallel.DistributedDataParallel(module)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    moments = defaultdict(list)

    def note(name):
        moments[name].append(time.perf_counter())

    @module.layers[-1].bias.register_hook
    def first_gradient(gradient):
        note("first gradient")
        torch.autograd.Variable._execution_engine.queue_callback(lambda: note("all gradients"))

    data = Texts(14, account)
    loader = DataLoader(data, 2, sampler=DistributedSampler(data), collate_fn=pad)
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        model.train()
        for batch in loader:
            optimizer.zero_grad()
            loss = model(**batch)["loss"]
            note("backward")
            loss.backward()
            note("reduced")
            optimizer.step()
            account.counts.update(steps=1)
        account.counts.update(epochs=1)
        model.eval()
        with torch.no_grad():
            for batch in DataLoader(Texts(4), 2, collate_fn=pad):
                module(**batch)
        torch.save(Saved(), f"{folder}/rank-{torch.distributed.get_rank()}.pt")
    return account.finish(model, moments=moments)


def compiled_ddp(folder, account):
    graphs = []

    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph

    class Model(nn.Sequential):
        def forward(self, x):  # Within DDP, the compiler leaves PyTorch's own modules alone.
            return self[1](self[0](x))

    torch.manual_seed(0)
    module = Model(nn.Linear(4, 4), nn.BatchNorm1d(4))
    model = torch.compile(nn.parallel.DistributedDataParallel(module), backend=backend)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x in DataLoader(torch.randn(12, 4) + torch.distributed.get_rank(), 4):
        optimizer.zero_grad()
        model(x).pow(3).sum().backward()
        optimizer.step()
        account.counts.update(steps=1, examples=len(x))
    account.counts.update(epochs=1)
    return account.finish(model, graphs=graphs, frames=dict(torch._dynamo.utils.counters["frames"]))


def with_accelerate(folder, account, watching=None):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = Bigram(account)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.01))
    loader = DataLoader(Texts(16, account), 2, collate_fn=pad)
    loader = accelerator.prepare(watching(model, optimizer, loader) if watching else loader)
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            account.counts.update(steps=accelerator.sync_gradients)
    account.counts.update(epochs=1)
    return account.finish(model)


def hugging_face_trainer(folder, model, data, callbacks=(), **options):
    options = {
        "use_cpu": True,
        "report_to": "none",
        "disable_tqdm": True,
        "remove_unused_columns": False,
        "per_device_train_batch_size": 2,
        "per_device_eval_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "logging_steps": 1,
        "learning_rate": 0.01,
        "num_train_epochs": 2,
        "include_num_input_tokens_seen": "all",
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "label_names": ["labels"],
        "prediction_loss_only": True,
        **options,
    }
    return transformers.Trainer(
        model,
        transformers.TrainingArguments(str(folder), **options),
        data_collator=pad,
        train_dataset=data,
        eval_dataset=Texts(4),
        callbacks=list(callbacks),
    )


def with_hugging_face(folder, account, callbacks=(), resume=None, **options):
    model = Bigram(account)
    trainer = hugging_face_trainer(folder, model, Texts(14, account), callbacks, **options)
    trainer.train(resume_from_checkpoint=resume)
    state = trainer.state
    account.counts.update(steps=state.global_step, epochs=int(state.epoch))
    return account.finish(model, log=state.log_history, tokens_seen=state.num_input_tokens_seen)


def with_lightning(folder, account, package, callbacks=(), resume=None, watching=None, **options):
    class Module(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Bigram(account)

        def train_dataloader(self):
            loader = DataLoader(Texts(14, account), 2, collate_fn=pad)
            return watching(self, self.optimizer, loader) if watching else loader

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def on_before_optimizer_step(self, optimizer):
            self.norm = torch.cat([p.grad.flatten() for p in self.parameters()]).norm().item()
            self.rate = optimizer.param_groups[0]["lr"]

        def validation_step(self, batch):
            self.log_dict({"val_loss": self.model(**batch)["loss"], "val_acc": 0.25}, batch_size=2)

        def configure_optimizers(self):
            return [self.optimizer], [torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.5)]

    module = Module()
    module.optimizer = torch.optim.AdamW(module.parameters(), lr=0.01)
    options = {
        "accelerator": "cpu",
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "max_epochs": 2,
        "accumulate_grad_batches": 2,
        "gradient_clip_val": 0.01,
        **options,
    }
    saver = package.callbacks.ModelCheckpoint(str(folder), "{epoch}", save_top_k=-1)
    trainer = package.Trainer(callbacks=[saver, *callbacks], **options)
    trainer.fit(module, val_dataloaders=DataLoader(Texts(4), 2, collate_fn=pad), ckpt_path=resume)
    account.counts.update(steps=trainer.global_step, epochs=trainer.current_epoch)
    val_loss = float(trainer.callback_metrics.get("val_loss", 0))
    return account.finish(module, norm=module.norm, rate=module.rate, val_loss=val_loss)
