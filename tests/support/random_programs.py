"""Seeded random programs that run on any module with TensorFlow's names.

    program = generate(seed)
    outputs = program.function(tw)(*map(tw.constant, program.inputs))

They stay clear of kinks, ties and overflow, where rounding alone could make two runtimes disagree.
"""

import dataclasses
import math
import random

import numpy as np

import tapewatch.runtime as tw

MARGIN = 0.01
LARGEST_VALUE, MOST_ELEMENTS, HIGHEST_RANK = 30, 200, 4

# In each template, {x} is a tensor, {y} one that broadcasts with it, and {axis} one of its axes.
# After a semicolon comes a quantity that must stay away from zero.
ELEMENTWISE = """
    -{x}
    tf.exp(-tf.square({x}))
    tf.math.expm1(tf.tanh({x}))
    tf.math.log(tf.square({x}) + 0.5)
    tf.math.log1p(tf.sigmoid({x}))
    tf.sqrt(abs({x}) + 0.5); {x}
    tf.math.rsqrt(1 + {x} * {x})
    tf.math.reciprocal(2 + tf.sin({x}))
    tf.tan(tf.cos({x}))
    tf.asin(tf.sin({x}) / 2) + tf.acos(tf.cos({x}) / 2)
    tf.sinh(tf.atan({x})) * tf.cosh(tf.math.erf({x}))
    tf.math.softplus({x})
    tf.nn.relu({x}); {x}
    tf.nn.gelu({x})
    tf.sign({x}) * {x}; {x}
    {x} * tf.floor({x}) + tf.math.ceil({x}); {x} - tf.round({x})
    {x} + tf.round({x}); {x} % 1 - 0.5
    {x} % 0.75 + {x} // 0.75; {x} / 0.75 - tf.round({x} / 0.75)
    {x} ** 3 / 8
    1.5 ** {x}
    tf.clip_by_value({x}, -0.5, 0.5); abs({x}) - 0.5
    tf.stop_gradient({x}) * {x}
    {x} + {y}
    {x} - {y}
    {x} * {y}
    {x} / (1 + tf.square({y}))
    tf.math.divide_no_nan({x}, tf.nn.relu(tf.sign({y})) * (1 + {y})); {y}
    tf.pow(tf.sigmoid({x}) + 0.5, {y})
    tf.atan2({x}, 2 + tf.sin({y}))
    tf.math.squared_difference({x}, {y})
    tf.maximum({x}, {y}); {x} - {y}
    tf.minimum({x}, {y}); {x} - {y}
    tf.where(({x} > 0) ^ ({y} <= 0), {x}, 2 * {y}); {x} * {y}
    tf.add_n([{x}, {x} * {x}, {x}])
    tf.abs(tf.complex({x}, tf.sin({x}) + 2))
    tf.math.imag(tf.exp(tf.complex(tf.sin({x}), {x}))) + tf.math.real(tf.math.conj(tf.complex({x}, {x})) ** 2); {x}
    {x} * tf.cast(tf.size({x}) + tf.rank({y}), {x}.dtype) / 20
"""
ALONG_AXES = """
    tf.reduce_sum({x}, {axes}, keepdims={flag})
    tf.reduce_mean({x}, {axes}, keepdims={flag})
    tf.reduce_max({x}, {axis}, keepdims={flag}); gaps({x}, {axis})
    tf.reduce_min({x}, {axis}, keepdims={flag}); gaps({x}, {axis})
    tf.reduce_prod({x}, {axes}, keepdims={flag}); {x}
    tf.reduce_logsumexp({x}, {axes}, keepdims={flag})
    tf.math.reduce_variance({x}, {axes}, keepdims={flag})
    tf.math.reduce_std({x}, {axes}); tf.math.reduce_variance({x}, {axes})
    tf.norm({x}, {order}, {axis}); {x} * tf.reduce_min(abs(gaps(abs({x}), {axis})))
    tf.where(tf.reduce_any({x} > 0, {axis}, True) & ~tf.reduce_all({x} > 0, {axes}, True), {x}, -{x}); {x}
    tf.cumsum({x}, {axis}, exclusive={flag}, reverse={other_flag})
    tf.nn.softmax({x}, {axis})
    tf.nn.log_softmax({x}, {axis})
    tf.clip_by_norm({x}, 1.5, [{axis}]); tf.norm({x}, axis={axis}) - 1.5
    tf.clip_by_global_norm([{x}, {y}], 2.0)[0][0]; tf.linalg.global_norm([{x}, {y}]) - 2
    {x} * tf.one_hot(tf.argmax({x}, {axis}), {size}, axis={positive_axis}, dtype={x}.dtype); gaps({x}, {axis})
    tf.gather({x}, tf.argmin({x}, -1), batch_dims={rank} - 1); gaps({x}, -1)
    tf.gather({x}, {indices}, axis={axis})
    {x}[{index}]
    {x}[{x} > 0]; {x}
    tf.concat([{x}, tf.sin({x})], {axis})
    tf.split({x}, [1, -1], {axis})[{flag}]
    tf.split(tf.concat([{x}, 2 * {x}], {axis}), 2, 0)[1]
    tf.stack([{x}, tf.cos({x})], {axis})
    tf.unstack({x}, axis={axis})[-1]
    tf.tile({x}, {multiples})
    tf.pad({x}, {paddings}, {mode!r})
    tf.pad({x}, {paddings}, constant_values=0.5)
    tf.transpose({x}, {permutation})
    tf.reshape({x}, [-1, {size}])
    tf.squeeze(tf.expand_dims({x}, {axis}))
    tf.broadcast_to({x}, tf.concat([[2], tf.shape({x})], 0))
    {x} * tf.range({last}, dtype={x}.dtype)
"""
ON_MATRICES = """
    {x} @ tf.eye({last}, 3, dtype={x}.dtype)
    tf.matmul({x}, {other}, transpose_a={flag}, transpose_b={other_flag})
    tf.matmul({x}, tf.sin({x}), transpose_b=True)
    tf.linalg.band_part({x}, {band}, 0)
    tf.einsum("...ij,...kj->...ki", {x}, tf.cos({x}))
    tf.einsum("...ij,...jk->...k", {x}, {other})
    tf.einsum("...ii->...i", tf.matmul({x}, {x}, transpose_a=True))
"""
TEMPLATES = [
    (line.strip(), rank)
    for rank, table in enumerate((ELEMENTWISE, ALONG_AXES, ON_MATRICES))
    for line in table.strip().splitlines()
]


@dataclasses.dataclass(frozen=True)
class Program:
    inputs: list[np.ndarray]
    source: str
    templates: frozenset[str]

    def function(self, module):
        """A function from the input tensors to a list of output tensors, which every step contributes to."""
        namespace = {"tf": module}
        exec(self.source, namespace)
        return namespace["program"]


def _gaps(x, axis):
    """How far apart the values along an axis are."""
    return np.diff(np.sort(np.array(x), axis), axis=axis, prepend=-LARGEST_VALUE - 1)


def _index(choose, shape):
    def entry(size):
        start = choose.randrange(size)
        return choose.choice(
            [str(start), str(start - size), ":", f"{start}:", "::-1", f"{start}::-2", "None, :"]
        )

    entries = [entry(size) for size in shape]
    cut = choose.randrange(len(shape))
    return ", ".join(choose.choice([entries, entries[: cut + 1], ["...", *entries[cut:]]]))


def _settings(choose, shape):
    """Values for the placeholders that depend on the shape of {x}."""
    rank = len(shape)
    axis = choose.randrange(-rank, rank)
    return {
        "rank": rank,
        "axis": axis,
        "positive_axis": axis % rank,
        "axes": choose.choice([None, axis, choose.sample(range(rank), choose.randint(1, rank))]),
        "size": shape[axis],
        "last": shape[-1],
        "order": choose.choice([1, 2, 3, "float('inf')"]),
        "indices": [[choose.randrange(shape[axis]) for _ in range(2)] for _ in range(choose.randint(1, 2))],
        "index": _index(choose, shape),
        # TensorFlow cannot take the second derivative of a tiling along many axes.
        "multiples": [choose.randint(1, 3) if rank < 3 or at == 0 else 1 for at in range(rank)],
        "paddings": [[choose.randint(0, 1), choose.randint(0, 1)] for _ in shape],
        "mode": choose.choice(["CONSTANT", "REFLECT", "SYMMETRIC"]),
        "permutation": choose.sample(range(rank), rank),
        "band": choose.randint(-1, 1),
    }


def _try_step(choose, template, rank, values):
    """An expression, its value and the names that it uses, or None if the draw does not fit."""
    names = dict(zip(("x", "y", "other"), choose.choices(list(values), k=3), strict=True))
    shape = tuple(values[names["x"]].shape)
    if len(shape) < rank or ("{other}" in template and values[names["other"]].ndim < 2):
        return None
    settings = {"flag": choose.random() < 0.5, "other_flag": choose.random() < 0.5}
    settings |= _settings(choose, shape) if shape else {}
    expression, _, guard = template.format(**names, **settings).partition("; ")
    namespace = {"tf": tw, "gaps": _gaps, **values}
    try:
        value = eval(expression, namespace)
        clear = not guard or np.all(np.abs(np.array(eval(guard, namespace))) > MARGIN)
    except tw.errors.InvalidArgumentError:
        return None
    fits = value.ndim <= HIGHEST_RANK and 0 < math.prod(value.shape) <= MOST_ELEMENTS
    if not (clear and fits and np.all(np.abs(np.array(value)) < LARGEST_VALUE)):
        return None
    return expression, value, {name for key, name in names.items() if f"{{{key}}}" in template}


def generate(seed, dtype=np.float64, steps=10):
    """The same program for the same arguments. Candidate steps are run eagerly to learn their shapes."""
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    rows, columns = choose.randint(2, 4), choose.randint(2, 4)
    shapes = [
        (rows, columns),
        choose.choice([(2, rows, columns), (columns, rows)]),
        choose.choice([(columns,), ()]),
    ]
    inputs = [np.array(numbers.uniform(-2, 2, shape), dtype) for shape in shapes]
    values = {f"x{at}": tw.constant(array) for at, array in enumerate(inputs)}
    lines, unused, templates = [f"def program({', '.join(values)}):"], [], set()
    while len(lines) <= steps:
        template, rank = choose.choice(TEMPLATES)
        if step := next(filter(None, (_try_step(choose, template, rank, values) for _ in range(5))), None):
            name = f"v{len(lines)}"
            expression, values[name], used = step
            lines.append(f"    {name} = {expression}")
            unused = [*(other for other in unused if other not in used), name]
            templates.add(template)
    return Program(inputs, "\n".join([*lines, f"    return [{', '.join(unused)}]"]), frozenset(templates))
