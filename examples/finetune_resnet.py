"""Fine-tunes the last stage of an ImageNet ResNet-18, under a new head, to read digits.

It downloads 47 MB from Hugging Face, and needs `pip install ".[pretrained]"`.
"""

import numpy as np
from huggingface_hub import hf_hub_download

import tapewatch.runtime as tw
from tapewatch.monitoring import TrainingMonitor

REPOSITORY = "timm/resnet18.a1_in1k"
BATCH, STEPS, SIZE = 32, 40, 64
NORM_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


def padded(x: tw.Tensor, size: int) -> tw.Tensor:
    """On both sides alike, as PyTorch does. With a stride, "same" would pad the far side more."""
    return tw.pad(x, [[0, 0], [size, size], [size, size], [0, 0]])


def convolution(filters: int, size: int, stride: int = 1, padding: str = "valid") -> tw.nn.Conv2D:
    return tw.nn.Conv2D(filters, size, stride, padding, use_bias=False)


def norm() -> tw.nn.BatchNorm:
    return tw.nn.BatchNorm(momentum=0.9, epsilon=1e-5)


class Block(tw.nn.Layer):
    def __init__(self, filters: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(filters, 3, stride), norm()
        self.conv2, self.bn2 = convolution(filters, 3, padding="same"), norm()
        self.downsample = [convolution(filters, 1, stride), norm()] if stride > 1 else []

    def call(self, x: tw.Tensor) -> tw.Tensor:
        y = self.bn2(self.conv2(tw.nn.relu(self.bn1(self.conv1(padded(x, 1))))))
        for layer in self.downsample:
            x = layer(x)
        return tw.nn.relu(x + y)


class ResNet18(tw.nn.Layer):
    """Takes images of shape (batch, height, width, 3)."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(64, 7, 2), norm()
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            [Block(filters, 1 if filters == 64 else 2), Block(filters, 1)] for filters in (64, 128, 256, 512)
        )
        self.fc = tw.nn.Dense(classes)

    def call(self, images: tw.Tensor) -> tw.Tensor:
        x = tw.nn.relu(self.bn1(self.conv1(padded(images, 3))))
        x = tw.nn.max_pool2d(padded(x, 1), 3, 2, "VALID")
        for block in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            x = block(x)
        return self.fc(tw.reduce_mean(x, (1, 2)))


def renamed(name: str, value: np.ndarray) -> dict[str, np.ndarray]:
    """One of PyTorch's tensors, under the path of our variable and with its order of axes."""
    layer, _, kind = name.rpartition(".")
    if kind == "num_batches_tracked":
        return {}
    if value.ndim > 1:
        return {f"{layer}.kernel": value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T}
    return {name if layer == "fc" else f"{layer}.{NORM_NAMES[kind]}": value}


def pretrained(classes: int = 1000) -> ResNet18:
    model, weights = ResNet18(classes), {}
    model(tw.zeros((1, 32, 32, 3)))
    with tw.train.load_checkpoint(hf_hub_download(REPOSITORY, "model.safetensors")) as reader:
        for name in reader.get_variable_to_shape_map():
            weights |= renamed(name, reader.get_tensor(name))
    print(
        model.load_weights(weights, strict=classes == 1000)
    )  # A head of another size keeps its random start.
    return model


def as_images(digits: np.ndarray) -> tw.Tensor:
    grey = np.float32(digits).reshape(-1, 8, 8, 1) / 4 - 2
    return tw.image.resize(grey.repeat(3, axis=-1), (SIZE, SIZE))


def train(model: ResNet18, steps: int) -> float:
    """Gives the accuracy on digits that it has not seen."""
    data, random, optimizer = tw.training.load_digits(), np.random.default_rng(0), tw.optimizers.Adam(1e-3)
    model.trainable = False
    for layer in (*model.layer4, model.fc):
        layer.trainable = True
    with TrainingMonitor("resnet18") as monitor:
        for step in range(1, steps + 1):
            rows = random.integers(len(data.train.labels), size=BATCH)
            with monitor.step(examples=BATCH):
                with tw.GradientTape() as tape:
                    logits = model(as_images(data.train.features[rows]), training=True)
                    losses = tw.nn.sparse_softmax_cross_entropy_with_logits(data.train.labels[rows], logits)
                    loss = tw.reduce_mean(losses)
                variables = model.trainable_variables
                optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
            monitor.record_loss(loss)
            if step % 10 == 0:
                print(f"step {step}: loss {loss:.3f}")
        with monitor.phase("evaluation"):
            guesses = model(as_images(data.test.features)).numpy().argmax(1)
        accuracy = float(np.mean(guesses == data.test.labels))
        monitor.record_accuracy(accuracy, "test")
    return accuracy


if __name__ == "__main__":
    tw.random.set_seed(0)
    print(f"{train(pretrained(classes=10), STEPS):.0%} of the test digits read correctly")
