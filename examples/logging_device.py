"""A custom device that prints each op, and has the CPU run it."""

import tapewatch.runtime as tw


class LoggingDevice(tw.devices.CustomDevice):
    """The data behind each of its tensors is an ordinary tensor."""

    def copy_to(self, tensor):
        return self.wrap(tensor, tw.TensorSpec.from_tensor(tensor))

    def copy_from(self, data):
        return data

    def execute(self, call):
        print(f"{call.type}({', '.join(str(tw.TensorSpec.from_tensor(x)) for x in call.inputs)})")
        return [self.copy_to(y) for y in call.map(self.unwrap).run()]


if __name__ == "__main__":
    logger = LoggingDevice("/job:localhost/replica:0/task:0/device:LOGGER:0")
    tw.devices.register(logger)
    with tw.device("LOGGER:0"):
        weights = tw.Variable([1.0, 2.0])
        with tw.GradientTape() as tape:
            loss = tw.reduce_sum(weights * weights)
        print(tape.gradient(loss, weights))
