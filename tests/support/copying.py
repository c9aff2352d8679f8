"""An object of each public class, already in use, sorted by what a copy of it should be.

Whatever makes an object takes an ExitStack, on which it puts what must be closed.
"""

import numpy as np

import tapewatch.runtime as tw
from support import keras_layers
from support.object_stores import write
from tapewatch import exporters
from tapewatch import monitoring as m
from tapewatch.monitoring import testing
from tapewatch.monitoring.adapters.handle import Handle
from tapewatch.monitoring.gpu import GpuWatch
from tapewatch.runtime import graph, io, keras, nn
from tapewatch.runtime.optimizers import schedules

X, Y = [[1.0, 2.0], [0.0, -1.0]], [0, 1]


def registry():
    return tw.context().registry


def data(_=None):
    return tw.training.Dataset.from_arrays(np.arange(20.0).reshape(10, 2), np.arange(10) % 2)


def used(make, use):
    """A table's entry, whose object has been used once before it is copied."""

    def make_and_use(_, **options):
        use(made := make(**options))
        return made

    return make_and_use, use


class Scale(nn.Layer):
    def build(self, spec):
        self.factor = tw.Variable(2.0)

    def call(self, x):
        return x * self.factor


class Counting(tw.Module):
    def __init__(self):
        super().__init__()
        self.count = tw.Variable(0)

    def __call__(self):
        return self.count.assign_add(1) * 1


def layer(make, shape, dtype=np.float32):
    def train(layer):
        with tw.GradientTape() as tape:
            y = layer((np.arange(np.prod(shape)).reshape(shape) % 3).astype(dtype), training=True)
            loss = tw.reduce_sum(tw.sin(y))
        for variable, gradient in zip(layer.variables, tape.gradient(loss, layer.variables), strict=True):
            variable.assign_sub(0 * variable if gradient is None else gradient / 100)
        return [y.numpy(), *(variable.numpy() for variable in layer.variables)]

    return used(make, train)


def optimizer(kind, *arguments):
    def make():
        made = kind(*arguments)
        made.weight = tw.Variable([1.0, -2.0])
        return made

    def step(optimizer):
        optimizer.apply_gradients([(optimizer.weight**2, optimizer.weight)])
        return optimizer.weight.numpy()

    return used(make, step)


def trainer(**options):
    model = nn.Sequential([nn.Dense(3, activation=nn.relu), nn.BatchNorm(), nn.Dense(2)])
    return tw.training.Trainer(model, tw.optimizers.Adam(0.1), **options)


def train_twice(trainer):
    return [trainer.step(X, Y) for _ in range(2)][-1], trainer.steps


def save_and_restore(checkpoint):
    path = checkpoint.save("c")
    checkpoint.value.assign(-1)
    checkpoint.restore(path)
    return path, int(checkpoint.value.assign_add(1))


def manager():
    return tw.train.CheckpointManager(tw.train.Checkpoint(value=tw.Variable(5)), "managed", 2)


def save_again(manager):
    """The file is deleted, or the other manager would take it for a second run's."""
    manager.checkpoint.value.assign_add(1)
    stored = tw.train.load_variable(path := manager.save(), "value")
    io.delete_file(path)
    return path, stored


def resume(checkpoints):
    resumed = trainer()
    resumed.fit(data(), 1, 4, checkpoints=checkpoints)
    return checkpoints.every, int(resumed.optimizer.iterations)


def read_and_close(reader):
    with reader:
        return reader.get_tensor("value")


def run_on(executor):
    with executor:
        return executor.is_async(), float(tw.exp(tw.constant(1.0)))


def watch(numerics):
    with numerics:
        tw.sqrt(-1.0)
        tw.optimizers.SGD().apply_gradients([(1.0, tw.Variable(1.0))])
    return numerics.step, numerics.origin.op


def offer_events(fault):
    return [fault._choose() for _ in range(20)]


def run_pass(optimization):
    try:
        optimization.run(traced().graph)
    except tw.errors.InternalError as error:
        return str(error)


def traced(_=None):
    return tw.function(Counting()).get_concrete_function()


def own_rules():
    return tw.GradientRegistry(tw.GradientRegistry.default())


def add_rule(rules):
    """Refused the second time."""
    try:
        rules.register_not_differentiable("Tanh")
    except tw.errors.AlreadyExistsError:
        return rules.lookup("Exp") is tw.GradientRegistry.default().lookup("Exp")


def read_block(cache):
    return cache.read("f", 1, 1, 2, lambda offset, n: b"abcdefgh"[offset : offset + n]), cache.size


class Identity(tw.devices.CustomDevice):
    def copy_to(self, tensor):
        return self.wrap(tensor, tw.TensorSpec.from_tensor(tensor))

    def copy_from(self, data):
        return data

    def execute(self, call):
        return [self.copy_to(y) for y in call.map(self.unwrap).run()]


def custom_device(_):
    tw.devices.register(device := Identity("/job:localhost/replica:0/task:0/device:CUSTOM:0"))
    return device


# How to make one, and a use that gives a result and changes the object's state, if it has any.
def predictor(_):
    tw.training.save_predictor("predictor", nn.Flatten(), data())
    return tw.training.Predictor("predictor")


def keras_layer(name):
    def use(layer):
        for variable in layer.variables:
            variable.assign(variable * 0.9)
        return [y.numpy() for y in tw.nest.flatten(layer(keras_layers.inputs_for(name)))]

    return used(lambda: getattr(keras.layers, name)(**keras_layers.LAYERS[name][0]), use)


def classes_in(module):
    return [kind for name in module.__all__ if isinstance(kind := getattr(module, name), type)]


def scorer(kind):
    """A loss or a metric. A class that cannot be called as it is stands for a subclass."""
    if kind is tw.losses.Reduction:
        return lambda _: kind(), lambda names: names.SUM
    kind = {tw.losses.Loss: tw.losses.Huber, tw.metrics.Metric: tw.metrics.Mean}.get(kind, kind)
    labels = Y if kind.__name__.startswith("Sparse") else np.eye(2)
    return used(kind, lambda score: score(labels, [[0.2, 0.8], [0.4, 0.6]]).numpy())


def keras_cell(kind, states):
    return used(lambda: kind(2), lambda cell: cell(X, [X] * states)[0].numpy())


class KerasTower(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(2)

    def call(self, x):
        return self.dense(x)


COPIED = {
    tw.training.Predictor: (predictor, lambda stored: stored.predict(X).tolist()),
    tw.name_scope: (lambda _: tw.name_scope("part"), lambda scope: scope.name),
    **{getattr(keras.layers, name): keras_layer(name) for name in keras_layers.LAYERS},
    keras.Layer: layer(KerasTower, [2, 3]),
    keras.Model: layer(KerasTower, [2, 3]),
    keras.Sequential: layer(lambda: keras.Sequential([keras.Input([3]), keras.layers.Dense(2)]), [2, 3]),
    keras.layers.MultiHeadAttention: layer(lambda: keras.layers.MultiHeadAttention(2, 2), [1, 3, 4]),
    keras.layers.Bidirectional: layer(lambda: keras.layers.Bidirectional(keras.layers.GRU(2)), [1, 3, 4]),
    keras.layers.LSTMCell: keras_cell(keras.layers.LSTMCell, 2),
    keras.layers.GRUCell: keras_cell(keras.layers.GRUCell, 1),
    tw.TensorArray: (
        lambda _: tw.TensorArray(tw.int32, 1, dynamic_size=True).write(0, 5),
        lambda array: array.write(array.size(), 7).stack().numpy().tolist(),
    ),
    tw.Variable: used(lambda: tw.Variable([1, 2], name="v"), lambda v: repr(v.assign_add([1, 1]))),
    tw.Module: used(Counting, lambda module: int(module())),
    nn.Layer: layer(Scale, [2]),
    nn.Dense: layer(lambda: nn.Dense(2, activation=nn.gelu), [2, 3]),
    nn.Sequential: layer(lambda: nn.Sequential([nn.Dense(2), tw.tanh, tw.function(nn.Dense(1))]), [2, 3]),
    nn.Conv2D: layer(lambda: nn.Conv2D(2, 2), [1, 4, 4, 1]),
    nn.DepthwiseConv2D: layer(lambda: nn.DepthwiseConv2D(2, depth_multiplier=2), [1, 4, 4, 2]),
    nn.MaxPool2D: layer(lambda: nn.MaxPool2D(2), [1, 4, 4, 1]),
    nn.AveragePool2D: layer(lambda: nn.AveragePool2D(2), [1, 4, 4, 1]),
    nn.BatchNorm: layer(nn.BatchNorm, [4, 2]),
    nn.LayerNorm: layer(nn.LayerNorm, [2, 4]),
    nn.Dropout: layer(lambda: nn.Dropout(0.5), [20]),
    nn.Flatten: layer(nn.Flatten, [2, 2, 2]),
    nn.Embedding: layer(lambda: nn.Embedding(3, 2), [4], np.int32),
    nn.MultiHeadAttention: layer(lambda: nn.MultiHeadAttention(2, 2), [1, 3, 4]),
    nn.RMSNorm: layer(nn.RMSNorm, [2, 4]),
    nn.Conv1D: layer(lambda: nn.Conv1D(2, 2), [1, 4, 1]),
    nn.Conv2DTranspose: layer(lambda: nn.Conv2DTranspose(2, 2), [1, 2, 2, 1]),
    nn.LSTM: layer(lambda: nn.LSTM(2, stateful=True), [1, 3, 4]),
    nn.GRU: layer(lambda: nn.GRU(2, "linear"), [1, 3, 4]),
    nn.Bidirectional: layer(lambda: nn.Bidirectional(nn.GRU(2)), [1, 3, 4]),
    nn.LSTMCell: keras_cell(nn.LSTMCell, 2),
    nn.GRUCell: keras_cell(nn.GRUCell, 1),
    **{kind: used(kind, lambda make: make((2, 3)).numpy()) for kind in classes_in(tw.initializers)},
    **{kind: scorer(kind) for module in (tw.losses, tw.metrics) for kind in classes_in(module)},
    tw.image.ResizeMethod: (lambda _: tw.image.ResizeMethod(), lambda names: names.AREA),
    tw.optimizers.RMSprop: optimizer(tw.optimizers.RMSprop, 0.1, 0.9, 0.5),
    tw.optimizers.Optimizer: optimizer(tw.optimizers.SGD, schedules.CosineDecay(0.1, 5)),
    tw.optimizers.SGD: optimizer(tw.optimizers.SGD, 0.1, 0.5),
    tw.optimizers.Adam: optimizer(tw.optimizers.Adam, 0.1),
    tw.optimizers.AdamW: optimizer(tw.optimizers.AdamW, 0.1),
    tw.training.Trainer: used(trainer, train_twice),
    tw.training.Checkpoints: used(lambda: tw.training.Checkpoints("run", every=1), resume),
    tw.train.Checkpoint: used(lambda: tw.train.Checkpoint(value=tw.Variable(5)), save_and_restore),
    tw.train.CheckpointManager: used(manager, save_again),
    graph.Function: used(lambda: tw.function(Counting()), lambda function: int(function())),
    graph.ConcreteFunction: used(traced, lambda function: int(function())),
    graph.passes.GraphErrorInjectionPass: used(graph.passes.GraphErrorInjectionPass, run_pass),
    tw.Executor: used(lambda: tw.Executor(enable_async=True, in_flight_limit=2), run_on),
    tw.faults.Fault: used(lambda: tw.faults.Fault("op", after=25, probability=0.5), offer_events),
    tw.debugging.NumericsWatch: used(tw.debugging.NumericsWatch, watch),
    tw.GradientRegistry: (lambda _: own_rules(), add_rule),
    io.BlockCache: used(lambda: io.BlockCache("test", 4, 8), read_block),
}


def metric(kind, value, *arguments, **options):
    made = kind("/app/copied", *arguments, "", registry=registry(), **options)
    cell = made.get_cell()
    next(getattr(cell, name) for name in ("increase_by", "add", "set") if hasattr(cell, name))(value)
    return made


BUCKETS = m.ExplicitBuckets([1, 2])
METRICS = {
    m.Counter: lambda: metric(m.Counter, 3),
    m.DoubleCounter: lambda: metric(m.DoubleCounter, 0.5),
    m.IntGauge: lambda: metric(m.IntGauge, 3),
    m.DoubleGauge: lambda: metric(m.DoubleGauge, 0.5),
    m.BoolGauge: lambda: metric(m.BoolGauge, True),
    m.StringGauge: lambda: metric(m.StringGauge, "on"),
    m.CallbackGauge: lambda: metric(m.CallbackGauge, lambda: 3, value_type=int),
    m.Sampler: lambda: metric(m.Sampler, 1.5, BUCKETS),
    m.PercentileSampler: lambda: metric(m.PercentileSampler, 1.5),
}
CELLS = {
    m.CounterCell: m.Counter,
    m.DoubleCounterCell: m.DoubleCounter,
    m.GaugeCell: m.IntGauge,
    m.CallbackGaugeCell: m.CallbackGauge,
    m.SamplerCell: m.Sampler,
    m.PercentileSamplerCell: m.PercentileSampler,
}


def collected(_=None):
    METRICS[m.Counter]()
    return registry().collect_metrics(names=["/app/copied"])


def percentiles(_=None):
    return METRICS[m.PercentileSampler]().get_cell().value()


def since_then(make):
    """A reader that was made before the counter last rose."""

    def reader(_):
        counter = METRICS[m.Counter]()
        made = make()
        counter.get_cell().increase_by(4)
        return made

    return reader


def samples(_):
    metrics = testing.Metrics(registry())
    METRICS[m.Sampler]()
    return metrics.samples("/app/copied")


def origin(_):
    watch(numerics := tw.debugging.NumericsWatch())
    return numerics.origin


def cloud(kind, **options):
    """No request is made, and the endpoint is a port that nothing can listen on."""
    return (
        lambda _: kind(io.BlockCache("test", 4), endpoint_url="http://127.0.0.1:0", **options),
        lambda store: (store.client.storage_options, store.cache.block_size),
    )


def same(make):
    return lambda _: make(), repr


def schedule(kind, *arguments):
    return lambda _: kind(*arguments), lambda schedule: [schedule(step) for step in range(8)]


def first_batch(examples):
    return [tensor.numpy() for tensor in next(examples.batches(4, seed=1))]


def same_spec(x):
    return x


# How to make one, and how to read it. Metrics are here since a copy reports to the same cells.
VALUES = {
    tw.profiler.Peak: same(lambda: tw.profiler.Peak(1.0, 2.0)),
    tw.profiler.OpCost: same(lambda: tw.profiler.OpCost("Exp", 1.0, 2.0, 3.0, "memory", 0.5)),
    keras.Input: (lambda _: keras.Input([3]), vars),
    **{
        kind: (lambda _, kind=kind: kind(0.5), vars)
        for kind in (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)
    },
    schedules.LearningRateSchedule: schedule(schedules.CosineDecay, 0.1, 5),
    tw.Tensor: same(lambda: tw.constant([[1, 2]], tw.int8)),
    tw.DType: (lambda _: tw.float16, id),
    tw.TensorShape: same(lambda: tw.TensorShape([2, None])),
    tw.TensorSpec: same(lambda: tw.TensorSpec([None], tw.int32, "ids")),
    tw.DeviceSpec: same(lambda: tw.DeviceSpec.from_string("/job:a/device:CPU:1")),
    tw.OpDef: (
        lambda _: tw.OpDef(
            name="Own", inputs={"x": "T"}, attrs={"k": tw.REQUIRED}, kernel=np.sin, infer=same_spec
        ),
        lambda op: (op.name, op.inputs, op.kernel is np.sin, op.attrs["k"] is tw.REQUIRED),
    ),
    tw.devices.OpCall: (
        lambda _: tw.devices.OpCall("Neg", (tw.constant(1),), {}, True),
        lambda call: repr(call.run()),
    ),
    tw.debugging.Origin: (origin, str),
    schedules.CosineDecay: schedule(schedules.CosineDecay, 0.1, 5),
    schedules.ExponentialDecay: schedule(schedules.ExponentialDecay, 0.1, 5, 0.5),
    schedules.PolynomialDecay: schedule(schedules.PolynomialDecay, 0.1, 5),
    schedules.PiecewiseConstantDecay: schedule(schedules.PiecewiseConstantDecay, [2], [0.1, 0.2]),
    tw.training.Dataset: (data, lambda data: (data.classes, first_batch(data.train))),
    tw.training.Examples: (lambda _: data().test, first_batch),
    tw.training.Evaluation: same(lambda: tw.training.Evaluation(0.5, 0.25)),
    tw.training.OpTime: same(lambda: tw.training.OpTime(*range(len(tw.training.OpTime._fields)))),
    tw.train.CheckpointReader: (
        lambda _: tw.train.load_checkpoint(tw.train.Checkpoint(value=tw.Variable(5)).save("c")),
        read_and_close,
    ),
    graph.passes.OptimizationPass: (lambda _: graph.passes.GraphErrorInjectionPass(False), vars),
    graph.passes.FunctionErrorInjectionPass: (
        lambda _: graph.passes.FunctionErrorInjectionPass(""),
        run_pass,
    ),
    graph.passes.Registration: (lambda _: graph.passes.Registration("own"), vars),
    io.FileStatistics: same(lambda: io.FileStatistics(1, 2, False)),
    **{
        kind: (lambda _, kind=kind: kind(), vars)
        for kind in (io.FileSystem, io.RandomAccessFile, io.WritableFile)
    },
    io.ObjectStore: cloud(io.S3FileSystem, anon=True),
    io.S3FileSystem: cloud(io.S3FileSystem, key="name", secret="password"),
    io.GcsFileSystem: cloud(io.GcsFileSystem, token="anon", project="tests"),
    **{
        kind: (lambda _, make=make: make(), lambda metric: id(metric.get_cell()))
        for kind, make in {m.Metric: METRICS[m.Counter], **METRICS}.items()
    },
    **{cell: (lambda _, kind=kind: METRICS[kind]().get_cell(), id) for cell, kind in CELLS.items()},
    m.CollectionRegistry: (lambda _: registry(), id),
    m.MonitoredTimer: (
        lambda _: m.MonitoredTimer(METRICS[m.Counter]().get_cell()),
        lambda timer: id(timer.cell),
    ),
    m.TrainingMonitor: (
        lambda _: used(trainer, train_twice)[0](_).monitor,
        lambda monitor: (monitor.model, monitor._progress.step),
    ),
    m.Buckets: (lambda _: BUCKETS, vars),
    m.ExplicitBuckets: (lambda _: BUCKETS, vars),
    m.ExponentialBuckets: (lambda _: m.ExponentialBuckets(1, 2, 3), vars),
    m.CollectMetricsOptions: same(lambda: m.CollectMetricsOptions(False)),
    m.CollectedMetrics: (collected, repr),
    m.MetricDescriptor: same(lambda: collected().metric_descriptor_map["/app/copied"]),
    m.PointSet: same(lambda: collected().point_set_map["/app/copied"]),
    m.Point: same(lambda: collected().point_set_map["/app/copied"].points[0]),
    m.Histogram: same(lambda: METRICS[m.Sampler]().get_cell().value()),
    m.Percentiles: same(percentiles),
    m.PercentilePoint: same(lambda: percentiles().points[0]),
    testing.Metrics: (
        since_then(lambda: testing.Metrics(registry())),
        lambda each: each.delta("/app/copied"),
    ),
    testing.CellReader: (
        since_then(lambda: testing.CellReader("/app/copied", registry())),
        testing.CellReader.delta,
    ),
    testing.Samples: (samples, repr),
    exporters.PrometheusCollector: (
        lambda _: exporters.PrometheusCollector(registry()),
        lambda collector: [family.name for family in collector.describe()],
    ),
}

SHARED = {
    tw.data.Dataset: lambda _: tw.data.Dataset.range(3),
    tw.Context: lambda _: tw.context(),
    type(tw.context().devices[0]): lambda _: tw.context().devices[1],
    tw.CancellationManager: lambda _: tw.CancellationManager(),
    tw.devices.CustomDevice: custom_device,
    tw.devices.ParallelDevice: lambda _: tw.devices.ParallelDevice(["CPU:0", "CPU:1"]),
    exporters.PrometheusServer: lambda stack: stack.enter_context(
        exporters.serve_prometheus(0, registry=registry())
    ),
    exporters.Pusher: lambda stack: stack.enter_context(
        exporters.write_textfile("job.prom", registry=registry())
    ),
    GpuWatch: lambda _: GpuWatch(registry()),
    Handle: lambda stack: stack.enter_context(Handle("torch", "copied", registry())),
    exporters.OtlpProducer: lambda _: exporters.OtlpProducer(registry()),
}


def record(_):
    records, rules, x = [], tw.GradientRegistry(), tw.Variable(1.0)
    rules.register("ReadVariableOp", lambda op, g: records.append(op) or [g])
    rules.register("Neg", lambda op, g: records.append(op) or [g])
    with tw.GradientTape(registry=rules) as tape:
        y = -x
    tape.gradient(y, x)
    return records[0]


REFUSED = {
    tw.data.Iterator: lambda _: iter(tw.data.Dataset.range(3)),
    tw.GradientTape: lambda _: tw.GradientTape(),
    tw.autodiff.ForwardAccumulator: lambda _: tw.autodiff.ForwardAccumulator(tw.constant(1.0), 1.0),
    tw.autodiff.Record: record,
    tw.Graph: lambda _: traced().graph,
    graph.Node: lambda _: traced().graph.nodes[0],
    graph.Output: lambda _: traced().graph.outputs[0],
    graph.GraphFunction: lambda _: graph.GraphFunction(traced().graph),
    graph.GraphBuilder: lambda _: graph.GraphBuilder(),
    graph.OpBuilder: lambda _: graph.GraphBuilder().op("Neg"),
    io.Reader: lambda stack: stack.enter_context(io.open_random_access(write("f", b"x"))),
    io.Writer: lambda stack: stack.enter_context(io.atomic_writer("f")),
    io.MemoryRegion: lambda stack: stack.enter_context(io.open_memory_region(write("f", b"x"))),
    io.gfile.GFile: lambda stack: stack.enter_context(io.gfile.GFile("f", "w")),
}
