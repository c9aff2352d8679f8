"""The settings under `tf.keras.backend`. Its ops are under `tw` itself."""

from ..errors import ArgumentValueError

__all__ = ["clear_session", "epsilon", "floatx", "set_floatx"]

_floatx = "float32"


def floatx() -> str:
    """The dtype of the layers of `tw.keras` that are given none."""
    return _floatx


def set_floatx(value: str) -> None:
    global _floatx
    if value not in ("float32", "float64"):
        raise ArgumentValueError(f"layers compute in float32 or float64, got {value!r}")
    _floatx = value


def epsilon() -> float:
    return 1e-7


def clear_session() -> None:
    """There is no global state to clear: a model goes with the last reference to it."""
