"""`tw.saved_model`: traced functions with their variables, which another process runs without the source."""

from typing import Any

from .. import io, missing
from ..core._tensor import Tensor
from ..core.conversion import from_array
from ..errors import FailedPreconditionError, NotFoundError, UnimplementedError
from ..execution.context import executing_eagerly, init_scope
from ..io.paths import named
from ..variables import Variable
from . import tensor_file
from .integrity import Malformed, expect, parsing
from .loaded import DEFAULT_SIGNATURE, LoadedModule
from .loading import rebuild
from .locating import SAVED_MODEL_FILE
from .meters import SAVED_MODELS
from .saving import Saver
from .tensor_file import SAVED_MODEL, TensorFile

__all__ = ["DEFAULT_SERVING_SIGNATURE_DEF_KEY", "load", "save"]

DEFAULT_SERVING_SIGNATURE_DEF_KEY = DEFAULT_SIGNATURE


def save(obj: object, export_dir: io.PathLike, signatures: Any = None) -> None:
    """Saves every trace of a `tw.function`, or of those that a module holds, as one file in a directory.

    `signatures` adds traces by name: a dict of them, or one for `serving_default`. Each is a concrete function,
    a `tw.function` with one trace, or a list of TensorSpecs with which to call `obj`.

    What the function holds is saved as follows:

    - `cond`, `while_loop`, assignments, optimizer steps, the built-in schedules: Stored.
    - Named tuples and dataclasses: Come back as classes with the same name and fields, and no methods.
    - An op of your own: Stored by name. Register it before loading.
    - A custom gradient: The function runs. Asking for that gradient raises NOT_FOUND.
    - A schedule of your own, a collective op, or an argument that is not data: UNIMPLEMENTED.
    - `cond` or `while_loop` under a tape that is inside the function: UNIMPLEMENTED. A tape around the loaded
      function works.
    """
    with SAVED_MODELS.measure("save") as transfer:
        if not executing_eagerly():
            raise FailedPreconditionError("a function cannot be saved inside tw.function")
        path, saver = io.join(named(export_dir, "the saved function"), SAVED_MODEL_FILE), Saver()
        content, stored = saver.content(obj, signatures), saver.values.stored
        try:
            rebuild(path, content, stored)  # Fails now, and not later in the process that loads the file.
        except Malformed as error:
            raise UnimplementedError(f"this function could not be loaded again: {error}") from None
        io.create_dirs(export_dir)
        io.sweep_leftovers(export_dir)
        tensors = {key: value._value() for key, value in stored.items()}
        transfer.size = tensor_file.write(path, SAVED_MODEL, tensors, content)


def load(export_dir: io.PathLike) -> LoadedModule:
    """The variables are new ones. Random ops draw from the context that it is loaded in.

    The loaded object has the variables, modules and functions as attributes. A call runs the trace that its
    arguments fit, and is measured, optimized and differentiable like any other. A loaded signature returns a
    dict.

    Loading checks each node as tracing does: the op's name, its attributes' types, and the dtypes and shapes,
    which are inferred again. A function from a stranger runs only registered ops, but it can still take any time
    or memory.
    """
    with SAVED_MODELS.measure("load") as transfer, init_scope():
        path = _find(named(export_dir, "the saved function"))
        with TensorFile(path, SAVED_MODEL) as file, parsing(path):
            transfer.size = file.size
            stored: dict[str, Tensor | Variable] = {}
            for key, fields in expect(file.content["variables"], dict).items():
                trainable, name = expect(fields["trainable"], bool), expect(fields["name"], str)
                stored[key] = Variable(from_array(file.read(key)), trainable, name=name)
            stored |= {key: from_array(file.read(key)) for key in file.entries if key not in stored}
            return rebuild(path, file.content, stored)


def _find(path: str) -> str:
    if io.exists(path) and not io.is_directory(path):
        return path
    if io.exists(inside := io.join(path, SAVED_MODEL_FILE)):
        return inside
    if io.exists(io.join(path, "saved_model.pb")):
        raise UnimplementedError(
            f"{path} is TensorFlow's SavedModel, which cannot be run; tw.train.load_checkpoint reads its variables"
        )
    raise NotFoundError(f"there is no saved function in {path}: it has no {SAVED_MODEL_FILE}")


missing.explain_in(__name__)
