"""The examples in TensorFlow's docstrings, read from the installed package, give the same values here."""

import ast
import collections
import contextlib
import doctest
import functools
import io
import itertools
import linecache
import re
import warnings

import numpy as np
import pytest

import tapewatch.runtime as tw

NAMESPACES = [
    "",
    "math",
    "nn",
    "linalg",
    "image",
    "random",
    "debugging",
    "nest",
    "dtypes",
    "autodiff",
    "data.Dataset",
]
NAMESPACES += ["keras.losses", "keras.metrics", "keras.layers", "keras.optimizers", "keras.activations"]
CLASSES = ["GradientTape", "TensorArray", "TensorShape", "TensorSpec", "Variable", "Tensor"]
# These would touch files, devices or settings of the process.
NOT_RUN = re.compile(
    r"tf\.(config|distribute|compat|saved_model|train|io|experimental)\b|tempfile|/tmp|/path"
)
RANDOM = re.compile(r"random|shuffle|dropout|deterministic=False")
NUMBERS = itertools.count()

DIFFERENT = {
    "Module": "Its variables are in the order of assignment.",
    "Variable": "Its shape cannot change.",
    "Variable.ref": "Variables can be hashed.",
    "Tensor.ref": "Tensors can be hashed.",
    "add": "An integer that does not fit its dtype is an error.",
    "subtract": "The same.",
    "as_dtype": "Dtypes have no numbers.",
    "einsum": "An example gives a dtype by its number.",
    "identity": "A device that does not exist is an error.",
    "numpy_function": "Its result has the dtype Tout, eagerly too.",
    "math.bincount": "It takes no axis.",
    "nest.assert_same_structure": "A named tuple never stands for a dict.",
    "sign": "It takes no complex numbers.",
    "nn.max_pool": "It takes only floats.",
    "nn.max_pool2d": "It takes no explicit padding.",
    "unstack": "A traced tensor of known length can be unpacked.",
    "keras.losses.BinaryCrossentropy": "A loss keeps the precision of its input.",
    "keras.losses.CategoricalCrossentropy": "The same.",
    "keras.losses.SparseCategoricalCrossentropy": "The same.",
    "keras.metrics.Precision": "It takes no top_k.",
    "keras.metrics.SparseTopKCategoricalAccuracy": "It takes no sorted ids.",
    "keras.layers.LayerNormalization": "It takes only the last axis.",
}
"""By function, why one of its examples is not the same here. docs/tensorflow.md lists those that matter."""


def documented(tf):
    """The examples of each function, class and method that both have."""
    seen = set()
    for namespace in NAMESPACES + CLASSES:
        ours, theirs = (
            functools.reduce(getattr, filter(None, namespace.split(".")), root) for root in (tw, tf)
        )
        for name in sorted(set(dir(ours)) & set(dir(theirs))):
            member = getattr(theirs, name)
            if name[0] != "_" and hasattr(ours, name) and id(member) not in seen and member.__doc__:
                seen.add(id(member))
                examples = doctest.DocTestParser().get_examples(
                    re.sub(r"(?m)^( *)```", r"\n", member.__doc__)
                )
                if examples and not any(NOT_RUN.search(each.source) for each in examples):
                    yield f"{namespace}.{name}".lstrip("."), [each.source for each in examples]


def outcome(source, names, printed):
    """The value of a last expression with what was printed, or the exception."""
    *statements, last = ast.parse(source).body or [ast.Pass()]
    filename = f"<example {next(NUMBERS)}>"
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename  # For both AutoGraphs.
    printed.clear()
    np.random.seed(0)
    names["tf"].random.set_seed(0)
    try:
        with (
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            is_value = isinstance(last, ast.Expr)
            block = ast.fix_missing_locations(ast.Module(statements if is_value else [*statements, last], []))
            exec(compile(block, filename, "exec"), names)
            value = eval(compile(ast.Expression(last.value), filename, "eval"), names) if is_value else None
            return plain([value, printed])
    except Exception as error:
        return error


def plain(value):
    """Arrays, numbers and text in lists, in a form that does not depend on the library."""
    kind = type(value).__name__
    if isinstance(value, dict):
        return [[str(key), plain(value[key])] for key in sorted(value, key=str)]
    if kind.endswith("Shape"):
        return None if value.rank is None else list(value)
    if kind == "TensorSpec":
        return [plain(value.shape), value.dtype.name]
    if kind == "DType":
        return value.name
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if hasattr(value, "__array__") and not isinstance(value, type):
        return np.asarray(value)
    return value if isinstance(value, int | float | complex | bool | None) else "an object"


def assert_same(ours, theirs, is_random):
    if isinstance(theirs, list):
        assert isinstance(ours, list), f"{ours} is not {theirs}"
        for a, b in zip(ours, theirs, strict=True):
            assert_same(a, b, is_random)
    elif isinstance(theirs, np.ndarray):
        ours = np.asarray(ours)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{ours!r} is not {theirs!r}"
        if not is_random and theirs.dtype.kind in "biufc":
            np.testing.assert_allclose(ours * 1, theirs * 1, rtol=1e-4, atol=1e-5)
    elif not is_random:
        assert ours == (pytest.approx(theirs, rel=1e-4) if isinstance(theirs, float) else theirs), (
            f"{ours} is not {theirs}"
        )


def is_absent(error):
    """Whether the example needs a name or a kind of tensor that the error says we do not have."""
    return bool(re.search("tapewatch does not|not made of numbers", str(error)))


def compare(sources, tf):
    """How many of the examples, which build on each other, agreed before one needed something absent."""
    outputs = [], []
    scopes = [
        {
            "tf": library,
            "keras": library.keras,
            "np": np,
            "collections": collections,
            "print": lambda *values, out=out, **_: out.extend(values),
        }
        for library, out in zip((tw, tf), outputs, strict=True)
    ]
    for at, source in enumerate(sources):
        theirs, ours = outcome(source, scopes[1], outputs[1]), outcome(source, scopes[0], outputs[0])
        # Some examples are out of date, and fail on TensorFlow itself.
        if isinstance(theirs, AttributeError) or (isinstance(ours, Exception) and is_absent(ours)):
            return at
        try:
            if isinstance(ours, Exception) or isinstance(theirs, Exception):
                assert isinstance(ours, Exception) == isinstance(theirs, Exception), (
                    f"{ours!r:.300} against {theirs!r:.200}"
                )
            else:
                assert_same(ours, theirs, any(map(RANDOM.search, sources[: at + 1])))
        except (AssertionError, ValueError) as error:
            raise AssertionError(f"{source.strip()}\n    {' '.join(str(error).split())[:400]}") from None
    return len(sources)


def test_tensorflows_examples_agree():
    tf = pytest.importorskip("tensorflow")
    agreed, failures = 0, {}
    for name, sources in documented(tf):
        try:
            with tw.Context():
                agreed += compare(sources, tf)
        except AssertionError as error:
            failures[name] = error
    tf.random.set_seed(None)
    assert not (new := [f"{name}: {error}" for name, error in failures.items() if name not in DIFFERENT]), (
        "\n".join(new)
    )
    assert agreed > 1100
