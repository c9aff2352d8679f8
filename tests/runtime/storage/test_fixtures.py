"""Files of each version of each format, which every later tapewatch must open. They are never written again."""

from pathlib import Path

import numpy as np
import safetensors.numpy

import tapewatch.runtime as tw

FIXTURES = Path(__file__).parents[2] / "fixtures" / "storage"


def small_run():
    """Of 4 steps an epoch. The fixture is this run, stopped after 6."""
    data = tw.training.Dataset.from_arrays(np.arange(60, dtype=np.uint8).reshape(20, 3), np.arange(20) % 2)
    model = tw.nn.Sequential([tw.nn.Dense(4), tw.nn.BatchNorm(), tw.nn.Dropout(0.25), tw.nn.Dense(2)])
    return tw.training.Trainer(model, tw.optimizers.Adam(0.01)), data


def test_a_run_resumes_from_a_checkpoint_of_version_1():
    trainer, data = small_run()
    checkpoints = tw.training.Checkpoints(FIXTURES / "checkpoint-v1", read_only=True)
    trainer.fit(data, 1, 4, checkpoints=checkpoints)
    stored = safetensors.numpy.load_file(checkpoints.restored)
    for name, variable in trainer.model.named_variables().items():
        np.testing.assert_array_equal(variable, stored[f"model/{name}"], strict=True)
    assert tw.random.uniform([3], maxval=1000, dtype=tw.int32).numpy().tolist() == [840, 876, 310]
    trainer.fit(data, 2, 4, checkpoints=checkpoints)
    assert (trainer.steps, int(trainer.optimizer.iterations)) == (2, 8)


def test_every_dtype_is_read_from_a_checkpoint_of_version_1():
    with tw.train.load_checkpoint(FIXTURES / "checkpoint-v1" / "dtypes") as reader:
        names = list(reader.get_variable_to_shape_map())
        assert len(names) == 14
        for name in names:
            expected = np.array([[0, 1j if "complex" in name else 1, 100]]).astype(name)
            np.testing.assert_array_equal(reader.get_tensor(name), expected, strict=True)


def test_a_saved_function_of_version_1_runs():
    loaded = tw.saved_model.load(FIXTURES / "saved-model-v1")
    with tw.GradientTape() as tape:
        y = loaded([1.0, 2.0], 3)
    assert y.numpy().tolist() == [(x * 1.5 + 1) * 1.5 for x in (1, 2)]
    assert (float(tape.gradient(y, loaded.scale)), int(loaded.calls)) == (11, 1)
    assert float(loaded.signatures["fit"](x=[0.0, 0.0])["loss"]) == 2
    loaded.learn(tw.ones([64]))
    assert float(loaded.scale) < 1.5
