"""What converted code calls. The names and arguments are those that malt's converters write."""

from collections.abc import Callable, Sequence
from sys import exception
from typing import Any, TypeAlias

from ... import dtypes as dt
from ... import shapes
from ...core._dispatch import current_scope
from ...core._tensor import Operand, Tensor
from ...core.conversion import convert_to_tensor
from ...errors import ArgumentValueError
from ...ops.elementwise.arithmetic import cast
from ...ops.elementwise.comparison import logical_not
from ...ops.shaping import reshape
from ..streams import Stream
from .iterables import Rows, has_traced_length, is_traced
from .source import OPERATORS
from .state import DID_RETURN, RESULT, State, Undefined, choose, repeat, run_if

__all__ = [
    "Undefined", "and_", "compare", "exception", "for_stmt", "if_exp", "if_stmt", "ldu", "not_", "or_", "while_stmt",
]  # fmt: skip

MAX_CONDITIONAL_ROUNDS = 2000
"""Of a loop over a Python sequence that a tensor may end. Each round becomes a branch of its own."""

Thunk: TypeAlias = Callable[[], Any]
Setter: TypeAlias = Callable[[Sequence[Any]], None]

_JUMP_FLAGS = (DID_RETURN, f"{OPERATORS}break", f"{OPERATORS}continue")


def _truth(value: Any) -> Any:
    """A Python bool or, for a traced value, a scalar tensor."""
    if not is_traced(value):
        return bool(value)
    if shapes.num_elements(value._dims) not in (1, None):
        raise ArgumentValueError(
            f"a condition must be one value, got {value._spec}; use tw.reduce_any, tw.reduce_all or tw.where"
        )
    tensor = convert_to_tensor(value) if value.dtype is dt.bool else cast(value, dt.bool)
    return tensor if tensor._dims == () else reshape(tensor, ())


def ldu(load: Thunk, name: str) -> Any:
    try:
        return load()
    except (LookupError, AttributeError, NameError):
        return Undefined(name)


def not_(value: Any) -> Any:
    return logical_not(_truth(value)) if is_traced(value) else not value


def and_(left: Thunk, right: Thunk) -> Any:
    if not is_traced(value := left()):
        return value and right()
    return _right_if(_truth(value), value, right, otherwise=False)


def or_(left: Thunk, right: Thunk) -> Any:
    if not is_traced(value := left()):
        return value or right()
    if value.dtype is dt.bool:
        return if_exp(value, lambda: True, lambda: _truth(right()), "or")
    return _right_if(logical_not(_truth(value)), value, right, otherwise=True)


def _right_if(test: Tensor, left: Operand, right: Thunk, otherwise: bool) -> Any:
    """Gives one of the operands, as Python does, if one dtype can hold both. If not, it gives that one's truth."""
    alike = False

    def right_branch() -> Any:
        nonlocal alike
        value = right()
        if isinstance(value, Operand):
            alike = value.dtype is left.dtype is not dt.bool
        elif left.dtype.is_floating:
            alike = type(value) in (int, float)
        else:
            alike = type(value) is int and left.dtype.is_integer
        return value if alike else _truth(value)

    return if_exp(test, right_branch, lambda: left if alike else otherwise, "")


def compare(left: Any, link: tuple[Callable[[Any, Any], Any], Thunk], *rest: Any) -> Any:
    """`a < b < c`."""
    right = link[1]()
    result = link[0](left, right)
    return and_(lambda: result, lambda: compare(right, *rest)) if rest else result


def if_exp(test: Any, if_true: Thunk, if_false: Thunk, text: str) -> Any:
    if not is_traced(test):
        return if_true() if test else if_false()
    return choose(_truth(test), [lambda: [if_true()], lambda: [if_false()]], ["the expression"])[0]


def if_stmt(
    test: Any,
    body: Thunk,
    orelse: Thunk,
    get: Thunk,
    set_: Setter,
    names: Sequence[str],
    outputs: int,
    skips_after_jump: bool = False,
) -> None:
    """Only the first `outputs` of the variables are used afterwards."""
    if not is_traced(test):
        (body if test else orelse)()
        return
    before = get()

    def branch(block: Thunk) -> Thunk:
        def run() -> Any:
            set_(before)
            block()
            return get()[:outputs]

        return run

    def may_lack(value: Any, values: Sequence[Any]) -> bool:
        """A branch that has returned, or left the loop's round, need not assign what only the other will use."""
        jumped = any(
            x is True and name.startswith(_JUMP_FLAGS) for name, x in zip(names, values, strict=False)
        )
        return isinstance(value, Undefined) and (skips_after_jump or jumped or value == _NO_RESULT)

    set_(
        [*choose(_truth(test), [branch(body), branch(orelse)], names[:outputs], may_lack), *before[outputs:]]
    )


_NO_RESULT = Undefined(RESULT)


def while_stmt(
    test: Thunk, body: Thunk, get: Thunk, set_: Setter, names: Sequence[str], options: Any
) -> None:
    """Runs as Python for as long as the test gives Python values."""
    while (go := _truth(test())) is True:
        body()

    def step() -> Any:
        body()
        return _truth(test())

    if go is not False:
        repeat(go, step, State(get, set_, names))


def for_stmt(
    iterable: Any,
    goes_on: Thunk | None,
    body: Callable[[Any], None],
    get: Thunk,
    set_: Setter,
    names: Sequence[str],
    options: Any,
) -> None:
    """`goes_on` is given if the body has a `break` or a `return`."""
    state, test = State(get, set_, names), lambda: goes_on is None or _truth(goes_on())
    if isinstance(iterable, Stream) and current_scope().tracer is not None:
        _for_stream(iterable, test, body, state)
    elif has_traced_length(iterable):
        _for_rows(Rows.of(iterable), 0, test, body, state)
    else:
        _for_python(iterable, goes_on is not None, test, body, state)


def _for_python(iterable: Any, may_end: bool, test: Thunk, body: Callable[[Any], None], state: State) -> None:
    """Unrolls the loop, for as long as no tensor decides whether it ends."""
    is_tensor = isinstance(iterable, Operand)
    if is_tensor and may_end and len(iterable) > MAX_CONDITIONAL_ROUNDS:
        # `iter` would slice all rows at once.
        items: Any = map(iterable.__getitem__, range(len(iterable)))
    else:
        items = iter(iterable)
    go, done = True, 0
    for item in items:
        body(item)
        done += 1
        if (go := test()) is not True:
            break
    if not isinstance(go, Tensor):
        return
    if is_tensor:
        _for_rows(Rows.of(iterable), done, test, body, state)
        return
    for rounds, item in enumerate(items):
        if rounds == MAX_CONDITIONAL_ROUNDS:
            raise ArgumentValueError(
                f"a tensor decides when this loop ends, so each of its rounds is traced, and it has more than "
                f"{MAX_CONDITIONAL_ROUNDS:,}; loop over tw.range, or use `while`"
            )
        go = run_if(convert_to_tensor(go), lambda item=item: (body(item), test())[1], state)


def _for_rows(rows: Rows, first: int, test: Thunk, body: Callable[[Any], None], state: State) -> None:
    index: Any = first

    def go() -> Any:
        return and_(test, lambda: index < rows.length)

    def step() -> Any:
        nonlocal index
        body(rows.row(index))
        index += 1
        return go()

    def set_(values: Sequence[Any]) -> None:
        nonlocal index
        index = convert_to_tensor(values[0])
        state.set(values[1:])

    repeat(go(), step, State(lambda: (index, *state.get()), set_, ("the loop's index", *state.names)))


def _for_stream(stream: Stream, test: Thunk, body: Callable[[Any], None], state: State) -> None:
    fetch = stream._start_in_trace()

    def step() -> Any:
        found, element = fetch()
        return run_if(found, lambda: (body(element), test())[1], state)  # type: ignore[func-returns-value]

    repeat(True, step, state)
