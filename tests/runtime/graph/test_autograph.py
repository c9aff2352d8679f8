"""Python's branches and loops on traced tensors. The same function, run eagerly, is the oracle."""

import functools
import linecache
import random
import subprocess
import sys
import traceback

import numpy as np
import pytest

import tapewatch.runtime as tw

SCALAR, INT, ROWS = tw.TensorSpec([]), tw.TensorSpec([], tw.int32), tw.TensorSpec([None, 2])


def assert_same(actual, expected):
    for a, e in zip(tw.nest.flatten(actual), tw.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(np.asarray(a, float), np.asarray(e, float), rtol=1e-5)


def early_returns(n):
    if n > 5:
        return n * 2
    if n % 2:
        if n == 3:
            return 0
        extra = n
    else:
        extra = -n
    return extra + 1


def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def jumps(n):
    total = 0
    for i in range(n):
        if i % 3 == 0:
            continue
        if total > 6:
            break
        total += i
    else:
        total -= 100
    return total


def return_from_loops(n):
    for i in tw.range(n):
        for j in tw.range(i):
            if i * j > 5:
                return {"found": (i, j)}
    return {"found": (-1, -1)}


def endless(n):
    while True:
        n += 3
        if n > 10:
            return n


def logic(n):
    return n > 2 and not n == 4, n < 1 or 12 // n > 2, 1 < n <= 5  # noqa: SIM201


def first_assigned_in_a_loop(n):
    best = None
    for i in range(n + 1):
        last = tw.fill([2], i)
        best = -i - 1 if best is None else max(best, -i - 1)
    return last, best


def ends_a_python_loop(n):
    for weight in [1, 2, 3, 4]:
        n -= weight
        if n < 0:
            break
    return n, weight


def operands_of_logic(n):
    return n or 5, n % 3 and n * 2, float(n) / 2 or 0.25, bool(n and n > 4), bool(n % 2 or n > 4)


def ends_a_loop_of_known_length(n):
    for i in tw.range(3000):  # More rounds than are ever traced one by one.
        if i * i > n:
            break
    return i


def attributes_and_items(n):
    state = {"sum": 0, "name": "kept"}
    for i in range(n):
        state["sum"] += i
    return state["sum"], len(state["name"])


def builtins(n):
    return min(n, 3), float(n) / 2, int(tw.cast(n, tw.float32) / 2), bool(n)


def backwards(n):
    digits = 0
    for i in reversed(range(n)):
        digits = digits * 10 + i
    return digits


def with_handlers(n):
    try:
        if n > 2:
            n += 1
        int("no number")
    except ValueError as error:
        if n > 4:
            n += len(error.args)
    else:
        if n > 0:
            n = 0
    finally:
        n *= 2
    with tw.name_scope("part"):
        if n > 12:
            return n
    return -n


def grows(n):
    values = tw.zeros([0], tw.int32)
    for i in range(n):
        values = tw.concat([values, [i]], 0)
    return values


def in_callbacks(n):
    def halved(x):
        if x > 1:
            x //= 2
        return x

    return tw.map_fn(halved, tw.range(n)), tw.cond(n > 3, lambda: collatz(n), lambda: 0)


@pytest.mark.parametrize(
    "function",
    [
        early_returns, collatz, jumps, return_from_loops, endless, logic, first_assigned_in_a_loop, ends_a_python_loop,
        ends_a_loop_of_known_length, attributes_and_items, builtins, backwards, with_handlers,
        grows, in_callbacks, operands_of_logic, functools.partial(collatz),
    ],
)  # fmt: skip
def test_one_trace_does_what_python_does(function):
    traced = tw.function(function, [INT])
    for n in range(9):
        assert_same(traced(n), function(tw.constant(n)))
    assert traced.experimental_get_tracing_count() == 1


class Base(tw.nn.Layer):
    def call(self, x):
        return -x if tw.reduce_sum(x) < 0 else x


class Clipped(Base):
    def __init__(self):
        super().__init__()
        self.__limit, self.calls = tw.Variable(2.0), tw.Variable(0)

    def call(self, x):
        if tw.reduce_max(x) > self.__limit:
            self.calls.assign_add(1)
            return super().call(x) * self.scale(x)
        return Base.call(self, x)

    def scale(self, x):
        factor = self.__limit * 1
        while factor * tw.reduce_max(x) > 1:
            factor /= 2
        return factor


def test_layers_and_their_methods_are_converted_with_their_gradients():
    model = tw.nn.Sequential([Clipped(), lambda x: x if tw.reduce_sum(x) > 1 else x * x])

    def step(x):
        with tw.GradientTape() as tape:
            tape.watch(x)
            y = model(x)
        return y, tape.gradient(y, [x, *model.trainable_variables], unconnected_gradients="zero")

    traced = tw.function(step)
    for x in map(tw.constant, ([1.0, -3.0], [5.0, -9.0], [0.25, 0.5])):
        assert_same(traced(x), step(x))
    assert model.layers[0].calls == 2


def test_a_loop_goes_through_rows_of_unknown_number():
    def weighted(rows):
        total = tw.zeros([2])
        for at, (a, b) in enumerate(zip(rows, rows * 2, strict=True), 1):
            total += a * b * float(at)
        return total, len(rows)

    traced = tw.function(weighted, [ROWS])
    for count in (0, 3):
        rows = tw.reshape(tw.range(2.0 * count), [-1, 2])
        assert_same(traced(rows), weighted(rows))


def test_a_strict_zip_refuses_rows_of_different_numbers():
    def product(left, right):
        total = tw.zeros([2])
        for a, b in zip(left, right, strict=True):
            total += a * b
        return total

    with pytest.raises(tw.errors.InvalidArgumentError, match="the lengths differ"):
        tw.function(product, [ROWS, ROWS])(tw.ones([3, 2]), tw.ones([2, 2]))


def test_a_loops_test_runs_as_often_as_in_python():
    count = tw.Variable(0)

    @tw.function
    def run():
        while count.assign_add(1) < 4:
            pass

    run()
    assert count == 4


COUNTED = 0


def pythonic(x, log):
    """Much that a conversion could get subtly wrong, none of which depends on a tensor."""
    global COUNTED
    late = [lambda: scale]
    for scale in (1.0, 2.0):
        if scale > 1:
            COUNTED += 1
            import math as maths

            doubled: list = list(map(lambda pytest: pytest * 2, [1]))  # noqa: C417
    log(
        1 < (log("middle") or 2) < 3,
        late[0](),
        maths.pi > 3,
        doubled,
        pytest.__name__,
        [] or 0,
        not "",
        2 and "b",
    )
    try:
        for row in x:
            x = x + row * scale
            if COUNTED:
                raise KeyError("early")
    except KeyError as error:
        log(str(error))
    finally:
        x = x * 2
    if (count := len(x)) > 1:
        del count
    for i in tw.range(2):
        x += tw.cast(i, x.dtype)
    items = iter(range(5))
    for item in items:
        if item == 2:
            break
    log(next(items), sys._getframe().f_code.co_name)
    return x


def test_what_needs_no_conversion_gives_the_same_graph_and_effects():
    outcomes = []
    for autograph in (False, True):
        lines, before = [], COUNTED
        traced = tw.function(pythonic, autograph=autograph)
        graph = traced.get_concrete_function(
            tw.TensorSpec([2]), lambda *x, lines=lines: lines.append(x)
        ).graph
        outcomes.append(
            (str(graph), [node.site for node in graph.nodes if node.inputs], lines, COUNTED - before)
        )
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][3] == 1


def random_block(rng, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        a, b = rng.choice("abc"), rng.choice("abc")
        test = rng.choice(
            [f"{a} > {b}", f"{a} % 2 == 0", f"{a} < 3 and not {b} > 4", f"0 < {a} < {b} or flag"]
        )
        head = rng.choice([f"if {test}:", f"if {test}:", f"for _ in range({a} % 3):", "for _ in [0, 1]:"])
        if depth and rng.random() < 0.6:
            lines += [head, *(f"  {x}" for x in random_block(rng, depth - 1, in_loop or head[0] == "f"))]
            if rng.random() < 0.4:
                lines += ["else:", *(f"  {x}" for x in random_block(rng, depth - 1, in_loop))]
        else:
            lines.append(f"{a} = ({a} * 3 + {b} + 1) % 7")
    if depth < 3 and rng.random() < 0.3:
        lines.append(rng.choice(["return a, b, -c", *["break", "continue"] * in_loop]))
    return lines


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_do_what_python_does(seed, tmp_path):
    body = ["c = 1", *random_block(random.Random(seed), 3, False), "return a, b, c"]
    path = tmp_path / "program.py"
    path.write_text("def program(a, b, flag):\n" + "".join(f"  {line}\n" for line in body))
    exec(compile(path.read_text(), str(path), "exec"), namespace := {})
    traced = tw.function(namespace["program"])
    for a, b in [(0, 0), (1, 5), (2, 3), (5, 2), (6, 4)]:
        expected = namespace["program"](a, b, seed % 2 == 0)
        assert_same(traced(tw.constant(a), tw.constant(b), seed % 2 == 0), expected)
    assert_same(traced(6, 4, seed % 2 == 0), expected)


def one_branch(x):
    if x > 0:
        y = x
    return y


def two_dtypes(x):
    if x > 0:
        x = tw.cast(x, tw.int32)
    return x


def falls_off(x):
    if x > 0:
        return x


def changes_dtype(x):
    total = 0
    while x > 0:
        total = x
        x -= 1
    return total


def many_values(x):
    if tw.stack([x, x]) > 0:
        x += 1
    return x


def fails_inside(x):
    while x > 0:
        if x > 1:
            x = tw.matmul(x, x)
    return x


@pytest.mark.parametrize(
    ("function", "says", "line"),
    [
        (one_branch, "`y` is used after an `if` on a tensor", "if x > 0:"),
        (two_dtypes, "give `x` tensors of the same structure and dtypes", "if x > 0:"),
        (falls_off, "the function's result", "if x > 0:"),
        (changes_dtype, "dtypes of `total`, but turns it from .*int32.* into .*float32", "while x > 0:"),
        (many_values, "a condition must be one value", "if tw.stack([x, x]) > 0:"),
        (fails_inside, "MatMul", "x = tw.matmul(x, x)"),
    ],
)
def test_an_error_names_its_cause_at_the_users_line(function, says, line):
    with pytest.raises(tw.errors.InvalidArgumentError, match=says) as caught:
        tw.function(function)(tw.constant(1.0))
    assert [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__][-1] == line


def test_a_list_filled_in_a_traced_loop_points_to_tensor_array():
    @tw.function
    def collect(n):
        found = []
        for i in range(n):
            found.append(i * 2)
        return tw.stack(found)

    with pytest.raises(tw.errors.OperatorNotAllowedInGraphError, match=r"tw\.TensorArray"):
        collect(tw.constant(2))


def test_what_cannot_be_converted_still_traces_and_says_why_it_fails():
    def with_match(x, mode):
        match mode:
            case "helper":
                return collatz(x)
        return x if x > 0 else -x

    assert tw.function(with_match)(tw.constant(6), "helper") == 8
    for function, why in [
        (tw.function(with_match), "it has match at line"),
        (tw.function(eval("lambda x, _: x if x else -x")), "its source is not in a file"),
        (tw.function(lambda x, _: collatz(x), autograph=False), "AutoGraph did not convert"),
        (
            tw.function(lambda x, _: tw.autograph.experimental.do_not_convert(collatz)(x)),
            "AutoGraph did not convert",
        ),
    ]:
        with pytest.raises(tw.errors.OperatorNotAllowedInGraphError, match=why):
            function(tw.constant(6), "other")


def test_a_function_with_a_class_in_it_has_its_calls_converted_and_says_why_it_is_not():
    def with_class(x, calls):
        class Options:
            scale = 2

        if calls:
            return collatz(x) * Options.scale
        return x if x > 0 else -x

    assert tw.function(with_class)(tw.constant(6), True) == 16
    with pytest.raises(tw.errors.OperatorNotAllowedInGraphError, match="it has class at line"):
        tw.function(with_class)(tw.constant(6), False)


def test_a_file_that_was_edited_after_it_ran_is_not_believed(tmp_path):
    path = tmp_path / "edited.py"
    exec(compile("def f(x):\n  return x + 1 if True else x\n", str(path), "exec"), namespace := {})
    path.write_text("def f(x):\n  return x - 1 if True else x\n")
    assert tw.function(namespace["f"])(tw.constant(1)) == 2


def test_a_notebooks_cell_and_lambdas_that_share_a_line_are_converted(monkeypatch):
    cell = "fs = [lambda x: x + 1 if x > 0 else x, lambda x: x - 1 if x > 0 else x]\n"
    monkeypatch.setitem(linecache.cache, "<cell-1>", (len(cell), None, [cell], "<cell-1>"))
    exec(compile(cell, "<cell-1>", "exec"), namespace := {})
    assert [tw.function(f)(tw.constant(5)) for f in namespace["fs"]] == [6, 4]


def test_malt_and_the_larger_packages_are_imported_only_when_needed(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, tapewatch.runtime as tw\n"
        "tw.function(lambda x: tw.exp(x))(1.0)\n"
        "lazy = {'malt', *(f'tapewatch.runtime.{name}' for name in ('data', 'keras', 'training', 'storage'))}\n"
        "assert not lazy & sys.modules.keys(), lazy & sys.modules.keys()\n"
        "assert tw.function(lambda x: x if x > 0 else -x)(tw.constant(-1)) == 1 and 'malt' in sys.modules\n"
    )
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True)


def test_a_loop_over_a_traced_range_has_pythons_rounds():
    def digest(start, limit, delta):
        total = 0
        for at, value in enumerate(reversed(range(start, limit, delta))):
            total = (total * 7 + value % 1000 + at) % 10_007
        for value in range(limit % 5):
            total += value
        return total

    traced, far = tw.function(digest, [INT] * 3), 2**31 - 1
    cases = [(0, 5, 1), (1, 0, 1), (3, 3, 2), (9, -2, -4), (0, 4, -1), (-far, far, far // 3), (2, 9, 3)]
    assert [int(traced(*map(tw.constant, case))) for case in cases] == [digest(*case) for case in cases]


def test_a_backward_range_is_empty_under_a_tape_too():
    @tw.function
    def power(x, n):
        for outer in range(n):
            for _ in range(1, outer):
                x *= 2
            if n > 0:
                for _ in range(5, outer):
                    x *= 3
        return x

    x = tw.constant(1.0)
    with tw.GradientTape() as tape:
        tape.watch(x)
        y = power(x, tw.constant(4))
    assert float(tape.gradient(y, x)) == 8


@pytest.mark.parametrize("bounds", [(0, 2**32 + 2, 1), (0, 5, 0), (-(2**63) + 1, 2**63 - 1, 1)])
def test_a_range_that_cannot_be_counted_is_refused(bounds):
    @tw.function
    def first(start, limit, delta):
        for value in range(start, limit, delta):
            return value
        return limit

    with pytest.raises(tw.errors.InvalidArgumentError, match="not 0 and fewer than"):
        first(*(tw.constant(each, tw.int64) for each in bounds))
