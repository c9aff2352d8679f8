"""A training step of a small CNN on 28x28 images: its time, and the memory that it takes."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from ..harness import Benchmark, Contender, Measure, afresh, resident, timed
from ..workloads import Step, batch_of, matrix_products, tapewatch_step, torch_at_its_best, torch_step

IMAGES, CLASSES = (128, 28, 28, 1), 10
STEPS_FOR_MEMORY = 20


def tapewatch_cnn() -> Step:
    from tapewatch.runtime import nn

    layers = [
        layer
        for filters in (16, 32)
        for layer in (nn.Conv2D(filters, 3, padding="same", activation="relu"), nn.MaxPool2D(2))
    ]
    return tapewatch_step(
        nn.Sequential([*layers, nn.Flatten(), nn.Dense(CLASSES)]), *batch_of(IMAGES, CLASSES)
    )


def torch_cnn() -> Step:
    import torch
    from torch import nn

    layers = [
        layer
        for channels in ((1, 16), (16, 32))
        for layer in (nn.Conv2d(*channels, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2))
    ]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(7 * 7 * 32, CLASSES))
    images, labels = batch_of(IMAGES, CLASSES)
    x = torch.from_numpy(images).permute(0, 3, 1, 2)  # NHWC in memory is what PyTorch calls channels-last.
    return torch_step(model.to(memory_format=torch.channels_last), x, labels)


def products_alone() -> Step:
    """Each convolution as the one product that it is once its windows are laid out, which is left out here."""
    steps = [
        matrix_products([9, 16], 128 * 28 * 28),
        matrix_products([9 * 16, 32], 128 * 14 * 14, input_gradient=True),
        matrix_products([7 * 7 * 32, CLASSES], 128, input_gradient=True),
    ]
    return lambda: [step() for step in steps]


def step_time(build: Callable[[], Step]) -> Measure:
    return timed(build(), seconds=0.5)


def train_for_peak(build: Callable[[], Step], imports: tuple[str, ...]) -> int:
    """The peak resident size, less the size after `imports` if there are any."""
    for module in imports:
        import_module(module)
    baseline = resident("VmRSS") if imports else 0
    step = build()
    for _ in range(STEPS_FOR_MEMORY):
        step()
    return resident("VmHWM") - baseline


def peak_memory(build: Callable[[], Step], *imports: str) -> Measure:
    return afresh(train_for_peak, build, imports)


TORCH = "PyTorch, channels-last, fused Adam"
BENCHMARKS = [
    Benchmark(
        "Step of the CNN, batch 128",
        Contender("tapewatch", partial(step_time, tapewatch_cnn)),
        torch_at_its_best(TORCH, partial(step_time, torch_cnn)),
        at_most=1,
        beside=[Contender("its matrix products alone, in NumPy", partial(step_time, products_alone))],
    ),
    Benchmark(
        "Peak memory of a process that trains the CNN",
        Contender("tapewatch", partial(peak_memory, tapewatch_cnn)),
        [Contender(TORCH, partial(peak_memory, torch_cnn))],
        at_most=1,
        unit="B",
        rounds=3,
    ),
    Benchmark(
        "Growth of memory over the imports, training the CNN",
        Contender("tapewatch", partial(peak_memory, tapewatch_cnn, "tapewatch.runtime")),
        # PyTorch's optimizers import its compiler, which is no memory of the model's.
        [Contender(TORCH, partial(peak_memory, torch_cnn, "torch", "torch._dynamo"))],
        at_most=1,
        unit="B",
        rounds=3,
    ),
]
