"""Reading TensorFlow's bundles and saving checkpoints: time, and the memory that a save takes."""

import multiprocessing
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ..harness import Benchmark, Contender, Measure

SIZE, TENSORS = 500_000_000, 20


def weights(size: int) -> list[Any]:
    random = np.random.default_rng(0)
    return [random.random(size // TENSORS // 4, np.float32) for _ in range(TENSORS)]


def once(work: Callable[[str], object], folder: Any = None, keep: bool = False) -> Measure:
    """Times one run of `work(prefix)`, in a folder that goes with the process. Clearing it is not timed."""
    folder = folder or tempfile.TemporaryDirectory()

    def measure() -> float:
        start = time.perf_counter()
        work(os.path.join(folder.name, "model"))
        seconds = time.perf_counter() - start
        for name in () if keep else os.listdir(folder.name):
            os.unlink(os.path.join(folder.name, name))
        return seconds

    measure()
    return measure


def write_bundle(prefix: str, size: int) -> None:
    import tensorflow as tf

    names = [f"layer_{at}" for at in range(TENSORS)]
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=names, shape_and_slices=[""] * TENSORS, tensors=weights(size)
    )


def reading(package: str, size: int) -> Measure:
    """From the page cache, so that the figure is the reader's and not the disk's."""
    folder = tempfile.TemporaryDirectory()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as writer:
        writer.submit(write_bundle, os.path.join(folder.name, "model"), size).result()
    train = import_module(package).train

    def read(prefix: str) -> list[Any]:
        reader = train.load_checkpoint(prefix)
        return [reader.get_tensor(name) for name in reader.get_variable_to_shape_map()]

    return once(read, folder, keep=True)


def tapewatch_save(size: int) -> Callable[[str], object]:
    import tapewatch.runtime as tw

    return tw.train.Checkpoint(weights=[tw.Variable(array) for array in weights(size)]).write


def plain_save(size: int) -> Callable[[str], object]:
    arrays = weights(size)

    def write(path: str) -> None:
        with open(path, "wb") as file:
            for array in arrays:
                file.write(array.data)
            file.flush()
            os.fsync(file.fileno())

    return write


def saving(saver: Callable[[int], Callable[[str], object]], size: int) -> Measure:
    return once(saver(size))


def extra_memory(size: int) -> Measure:
    save = once(tapewatch_save(size))

    def measure() -> float:
        tracemalloc.start()  # It sees NumPy's buffers too.
        try:
            save()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure


def model_size(size: int) -> Measure:
    return lambda: size


def benchmarks(size: int) -> list[Benchmark]:
    label = f"{size // 10**6} MB"
    return [
        Benchmark(
            f"Reading a bundle of {label}",
            Contender("tapewatch", partial(reading, "tapewatch.runtime", size)),
            [Contender("TensorFlow", partial(reading, "tensorflow", size))],
            at_most=1,
            rounds=5,
        ),
        Benchmark(
            f"Saving a checkpoint of {label}",
            Contender("tapewatch", partial(saving, tapewatch_save, size)),
            [Contender("write and fsync", partial(saving, plain_save, size))],
            at_most=1.3,
        ),
        Benchmark(
            f"Extra memory to save {label}",
            Contender("tapewatch", partial(extra_memory, size)),
            [Contender("the model's size", partial(model_size, size))],
            at_most=0.01,
            unit="B",
            rounds=1,
        ),
    ]


BENCHMARKS = benchmarks(SIZE)
