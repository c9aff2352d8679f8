"""Arguments that no table lists: random indices, random equations, and nonsense."""

import contextlib
import math
import random

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.op_rows import all_rows
from support.veil import Veil, unveiled, veiled
from tapewatch.runtime.autodiff import check_gradients

NONSENSE = [
    None,
    -1,
    0,
    1,
    7,
    -7,
    2**70,
    1.5,
    math.nan,
    True,
    "text",
    [],
    [0],
    [-1, 0],
    [1.5],
    [[1, 1]],
    [None],
]


def random_entry(choose):
    def bound():
        return choose.choice([None, None, *range(-4, 5)])

    return choose.choice(
        [
            choose.randint(-3, 3),
            slice(bound(), bound(), choose.choice([None, 1, 2, -1, -3])),
            slice(None),
            None,
            ...,
            np.array(choose.choices(range(-2, 2), k=2)).reshape(choose.choice([(2,), (2, 1)])),
            np.array(choose.choices([True, False], k=choose.randint(2, 3))),
            np.array(choose.choices([True, False], k=6)).reshape(2, 3),
        ]
    )


def test_random_indices_give_what_numpy_gives_and_fail_where_it_fails():
    choose, failures = random.Random(0), 0
    for _ in range(1500):
        shape = [choose.choice([2, 3]) for _ in range(choose.randint(0, 4))]
        array = np.arange(math.prod(shape), dtype=np.float64).reshape(shape)
        index = tuple(random_entry(choose) for _ in range(choose.randint(0, 4)))
        x = veiled(tw.constant(array), shape)
        try:
            expected = array[index]
        except IndexError:
            failures += 1
            with pytest.raises(tw.errors.InvalidArgumentError):
                unveiled(x)[index]
            continue
        with Veil(), tw.GradientTape() as tape:
            tape.watch(x)
            y = x[index]
            gradient = tape.gradient(y, x)
        np.testing.assert_array_equal(unveiled(y), expected, err_msg=f"{shape} {index}", strict=True)
        uses = np.bincount(expected.ravel().astype(int), minlength=array.size).reshape(shape)
        np.testing.assert_array_equal(unveiled(gradient), uses, err_msg=f"{shape} {index}")
    assert 300 < failures < 1200


@pytest.mark.parametrize("seed", range(30))
def test_random_equations_large_enough_for_matrix_products_match_numpy(seed):
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    sizes = {"i": 9, "j": 8, "k": 10, "l": 7}
    letters = [*sizes, *choose.choices(list(sizes), k=2)]
    choose.shuffle(letters)
    terms = ["".join(letters[at::count]) for count in [choose.randint(2, 3)] for at in range(count)]
    batches = [choose.choice([(), (1,), (2,), (2, 1)]) for _ in terms]
    output = "".join(choose.sample(list(sizes), choose.randint(0, 3)))
    equation = f"{','.join(f'...{term}' for term in terms)}->{output}..."
    arrays = [
        numbers.normal(size=(*batch, *map(sizes.get, term)))
        for batch, term in zip(batches, terms, strict=True)
    ]
    np.testing.assert_allclose(
        tw.einsum(equation, *arrays), np.einsum(equation, *arrays), atol=1e-9, strict=True
    )
    check_gradients(lambda *operands: tw.einsum(equation, *operands), arrays, modes=["reverse"])


def test_operators_mean_their_ops():
    x, y = tw.constant([7, -7]), tw.Variable([2, 3])
    results = [x // y, 7 // y, x % y, 7 % y, x**y, 2**y, abs(x), (x > 0) ^ True, y[::-1], tw.stack(list(y))]
    expected = [[3, -3], [3, 2], [1, 2], [1, 1], [49, -343], [4, 8], [7, 7], [False, True], [3, 2], [2, 3]]
    assert [result.numpy().tolist() for result in results] == expected


def test_a_slice_of_a_variable_keeps_its_value_through_an_optimizer_step():
    weights = tw.Variable([[1.0, 2.0], [3.0, 4.0]])
    views = [weights[0], tw.unstack(weights)[0], tw.split(weights, 2)[0][0], tw.einsum("ij->ij", weights)[0]]
    tw.optimizers.SGD(1.0).apply_gradients([(tw.ones([2, 2]), weights)])
    assert [view.numpy().tolist() for view in views] == [[1, 2]] * 4


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: tw.zeros([2**40, 2**10]),
        lambda: tw.zeros([2**40, 2**40]),
        lambda: tw.range(2**50),
        lambda: tw.range(0.0, 1e30),
        lambda: tw.tile([1.0, 2.0], [2**50]),
        lambda: tw.pad([1.0], [[0, 2**50]]),
        lambda: tw.one_hot([1], 2**50),
        lambda: tw.broadcast_to(1.0, [2**50]),
        lambda: tw.random.normal([2**50]),
    ],
)
def test_an_impossible_allocation_is_resource_exhausted(allocate, metrics):
    with pytest.raises(tw.errors.ResourceExhaustedError):
        allocate()
    metrics.assert_delta("/tapewatch/op/errors", 1, code="RESOURCE_EXHAUSTED")


def test_compositions_explain_what_they_refuse():
    with pytest.raises(tw.errors.InvalidArgumentError, match=r"reduce_variance takes .* got int32"):
        tw.math.reduce_variance([1, 2])
    with pytest.raises(tw.errors.InvalidArgumentError, match="for matrices, got 2"):
        tw.norm(tw.eye(2), 2, axis=[0, 1])
    with pytest.raises(tw.errors.InvalidArgumentError, match="for vectors, got -1"):
        tw.norm([1.0], -1)


def public_rows():
    functions = [
        getattr(module, name) for module in (tw.ops.api, tw.math, tw.linalg) for name in module.__all__
    ]
    return [row for row in all_rows() if row.call in functions and any(case.keywords for case in row.cases)]


@pytest.mark.parametrize("row", public_rows(), ids=lambda row: row.name)
def test_nonsense_for_an_argument_is_refused_by_kernel_and_shape_rule_alike(row):
    """Eager calls often skip the shape rule, so a kernel that forgave more would differ from a traced call."""

    def outcome(tensors, keywords, scope):
        try:
            with scope:
                row.call(*tensors, **keywords)
        except tw.errors.InvalidArgumentError:
            return "refused"
        except tw.errors.ResourceExhaustedError:
            return "too large"
        return "accepted"

    for case in row.cases:
        tensors = case.tensors(row.dtypes_of(case)[0])
        for name in case.keywords:
            for value in NONSENSE:
                keywords = {**case.keywords, name: value}
                eager, traced = (
                    outcome(tensors, keywords, scope) for scope in (contextlib.nullcontext(), Veil())
                )
                assert eager == traced, keywords


@pytest.mark.parametrize("call", [tw.zeros, lambda axis: tw.reduce_sum([1.0], axis)])
def test_a_setting_that_is_nested_without_end_is_refused(call):
    endless = []
    endless.append(endless)
    with pytest.raises(tw.errors.InvalidArgumentError, match="nested more than 100 deep"):
        call(endless)
