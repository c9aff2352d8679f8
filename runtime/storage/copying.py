"""A concrete function is copied and pickled as it is saved: as data, with its variables and constants beside it.

Those are copied by `copy` or `pickle` themselves, so a function that is copied with its model uses the model's copy.
"""

from typing import Any

from ..errors import OpError
from ..graph import ConcreteFunction
from .integrity import Malformed
from .loading import rebuild
from .saving import Saver


def reduce_concrete_function(function: ConcreteFunction) -> tuple[Any, ...]:
    saver = Saver()
    try:
        content = saver.content(function, None)
        _from_content(content, saver.values.stored)  # Fails now, and not when the pickle is loaded.
    except (OpError, Malformed) as error:
        raise TypeError(f"this ConcreteFunction cannot be copied or pickled: {error}") from None
    return _from_content, (content, saver.values.stored)


def _from_content(content: dict[str, Any], stored: dict[str, Any]) -> ConcreteFunction:
    [signature] = rebuild("the pickle", content, stored).signatures.values()
    return signature.concrete_functions[0]
