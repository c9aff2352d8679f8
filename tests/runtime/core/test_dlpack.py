"""Exchanging tensors with NumPy, PyTorch, JAX and TensorFlow."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime import dtypes as dt


@pytest.mark.parametrize("dtype", sorted(t.name for t in dt.ALL if t.name != "bfloat16"))
def test_values_survive_the_round_trip_in_any_layout(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    for source in (array, array.T[::-1], array[:0], array[0, 0, ...]):
        tensor = tw.experimental.dlpack.from_dlpack(source)
        assert not source.size or np.from_dlpack(tensor).ctypes.data % 256 == 0
        np.testing.assert_array_equal(np.from_dlpack(tensor), source, strict=True)
        np.testing.assert_array_equal(
            tw.experimental.dlpack.from_dlpack(tw.experimental.dlpack.to_dlpack(tensor)), source, strict=True
        )


def test_a_used_capsule_and_a_request_for_no_copy_are_refused():
    tw.experimental.dlpack.from_dlpack(capsule := tw.experimental.dlpack.to_dlpack([1.0]))
    with pytest.raises(TypeError, match="only once"):
        tw.experimental.dlpack.from_dlpack(capsule)
    with pytest.raises(BufferError, match="only copies"):
        tw.constant(1.0).__dlpack__(copy=False)


def test_tensorflow_reads_our_capsules_and_we_read_its():
    theirs, ours = pytest.importorskip("tensorflow").experimental.dlpack, tw.experimental.dlpack
    there = theirs.from_dlpack(ours.to_dlpack(tw.constant([[1, 2]])))
    assert ours.from_dlpack(theirs.to_dlpack(there + 1)).numpy().tolist() == [[2, 3]]


def test_pytorch_and_jax_feed_us_and_cannot_change_a_tensor():
    script = """
import jax.numpy as jnp
import torch
import tapewatch.runtime as tw

batch = next(iter(torch.utils.data.DataLoader(torch.arange(6.0).reshape(3, 2), batch_size=2)))
tensor = tw.experimental.dlpack.from_dlpack(batch)
variable = tw.Variable(tensor)
for each in (batch, torch.from_dlpack(tensor), torch.from_dlpack(variable)):
    assert each.tolist() == [[0, 1], [2, 3]]
    each.zero_()
assert tensor.numpy().tolist() == variable.numpy().tolist() == [[0, 1], [2, 3]]
assert tw.experimental.dlpack.from_dlpack(jnp.from_dlpack(tensor) * 2).numpy().tolist() == [[0, 2], [4, 6]]
assert tw.reduce_sum(torch.ones(3)) == tw.reduce_sum(jnp.ones(3)) == 3
try:
    tw.experimental.dlpack.from_dlpack(torch.ones(1, requires_grad=True))
except TypeError as error:
    assert "detached" in str(error)
else:
    raise AssertionError("a tensor that needs a gradient was read")
"""
    subprocess.run(
        [sys.executable, "-P", "-c", script], check=True, env={**os.environ, "JAX_PLATFORMS": "cpu"}
    )
