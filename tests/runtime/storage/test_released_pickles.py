"""Objects that tapewatch 0.1.0 pickled, which every later version must open. The file is never written again."""

import functools
import pickle
from pathlib import Path

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch import monitoring

FIXTURE = Path(__file__).parents[2] / "fixtures" / "storage" / "pickles-0.1.0" / "objects.pickle"


@pytest.fixture
def stored():
    return pickle.loads(FIXTURE.read_bytes())


def test_a_pickle_opens_in_a_process_that_has_imported_nothing(run_python):
    old_style = b"ctapewatch.runtime.eager.conversion\nconstant\n(I7\ntR."
    assert run_python(f"import pickle; print(int(pickle.loads({old_style!r})))") == "7"


def test_every_public_function_and_class_is_found(stored):
    assert len(stored["public"]) == 411
    for path, found in stored["public"].items():
        assert found == functools.reduce(getattr, path.split("."), tw), path


def test_values(stored):
    assert (stored["tensor"] + 1).numpy().tolist() == [[2, 3]]
    count = stored["variable"]
    assert (count.assign_add([1, 1]).numpy().tolist(), count.name, count.trainable) == (
        [2, 3],
        "count",
        False,
    )
    assert (stored["dtype"], stored["op"]) == (tw.float16, tw.tanh)
    assert (stored["shape"].as_list(), stored["spec"]) == ([2, None], tw.TensorSpec([None, 3], tw.int32))
    assert stored["device_spec"] == tw.DeviceSpec.from_string("/job:a/device:CPU:0")
    assert (type(stored["error"]), stored["error"].message) == (tw.errors.NotFoundError, "gone")
    assert (stored["short"].bytes_read, stored["stat"].length, stored["evaluation"].accuracy) == (0, 1, 0.5)
    assert "at step 1, in the forward pass, from train.py:7" in str(stored["origin"])
    assert str(stored["fault"]) == "site=op,match=Tanh,error=INTERNAL"


def test_models_give_what_they_gave_and_can_be_trained(stored):
    for model, inputs, outputs in stored["models"]:
        for call in model, tw.function(model):
            with tw.GradientTape() as tape:
                result = call(inputs)
            np.testing.assert_allclose(result, outputs, rtol=1e-4, atol=1e-5)
            assert all(g is not None for g in tape.gradient(result, model.trainable_variables))
    assert stored["unbuilt"](tw.ones([1, 3])).shape == (1, 2)
    assert stored["frozen"].trainable_variables == []
    stored["frozen"].trainable = True
    assert len(stored["frozen"].trainable_variables) == 2


def test_optimizers_take_the_step_that_the_originals_took(stored):
    for variable, optimizer in stored["optimizers"]:
        optimizer.apply_gradients([([2.0, 0.5], variable)])
    expected = [[0.8034823, 2.1266334], [0.8027225, 2.1249938], [0.6633934, 2.1033483]]
    np.testing.assert_allclose(
        [variable.numpy() for variable, _ in stored["optimizers"]], expected, rtol=1e-6
    )
    assert [schedule(5) for schedule in stored["schedules"]] == pytest.approx([0.05, 0.05005, 0.2])


def test_a_dataset_and_checkpoints_serve_a_run(stored):
    data = stored["dataset"]
    trainer = tw.training.Trainer(tw.training.mlp(data), tw.optimizers.Adam())
    trainer.fit(data, 1, 4, checkpoints=stored["checkpoints"])
    assert (data.class_names, trainer.steps) == (("a", "b"), 4)
    tw.io.delete_recursively("memory://released")
    stored["checkpoint"].v.assign(0)
    stored["checkpoint"].restore(stored["manager"].save())
    assert float(stored["checkpoint"].v) == 3
    tw.io.delete_recursively("memory://released")


def test_collected_metrics(stored):
    [count], [histogram], [percentiles] = (
        stored["collected"].point_set_map[f"/a/{name}"].points for name in "csp"
    )
    assert (count.labels, count.value) == ({"k": "x"}, 3)
    assert (histogram.value.num, histogram.value.sum, percentiles.value.num_samples) == (1, 1.5, 1)
    assert stored["collected"].metric_descriptor_map["/a/c"].label_names == ("k",)
    sampler = monitoring.Sampler("/a/s", stored["buckets"][1], "d", registry=monitoring.CollectionRegistry())
    sampler.get_cell().add(3)
    assert sampler.get_cell().value().num == 1
