"""`tw.train.Checkpoint`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self, cast

import numpy as np

from .. import io
from ..core._tensor import Tensor
from ..core.opdef import Array
from ..errors import FailedPreconditionError, InvalidArgumentError, OpError, UnimplementedError
from ..execution.context import device, executing_eagerly
from ..io.paths import named
from ..nn.members import Holder, unwrapped
from ..variables import Variable
from . import tensor_file
from .integrity import expect, parsing
from .locating import find_file, is_bundle, is_version_1
from .meters import CHECKPOINTS
from .tensor_file import CHECKPOINT, SUFFIX, TensorFile
from .tracking import Contents, cannot_hold, without_model

_NAMES_SHOWN = 8


class LoadStatus:
    """What `restore` gives. The methods return the status, or raise AssertionError."""

    def __init__(self, restored: bool, unused: Sequence[str] = ()) -> None:
        self._restored, self._unused = restored, unused

    def assert_existing_objects_matched(self) -> Self:
        if not self._restored:
            raise AssertionError("nothing was restored, as the checkpoint's path was None")
        return self

    assert_nontrivial_match = assert_existing_objects_matched

    def assert_consumed(self) -> Self:
        if self._unused:
            raise AssertionError(f"the checkpoint also holds {_first_few(self._unused)}")
        return self.assert_existing_objects_matched()

    def expect_partial(self) -> Self:
        return self


class Checkpoint(Holder):
    """Saves and restores what its keywords, or attributes set later, hold.

    Each is a variable, a module, an optimizer, a Context (for its random state), another Checkpoint, or a list,
    tuple or dict of them. The variables of `root` are stored without a prefix.

    A number or a tensor is refused; put it in a variable. An optimizer's slots are saved for the variables that
    the checkpoint holds, so one without any of its variables is refused.

    A file appears whole and durable or not at all, and old ones are deleted only afterwards, so the disk needs
    room for one more than are kept. Saving copies no tensor. Restoring reads and verifies everything before it
    sets any variable.

    `save` returns the file's path, and whatever takes a path also takes TensorFlow's prefix. Unlike TensorFlow, a
    restore refuses a layer that has no variables yet, so call the model once first. It also refuses an object
    that differs from the file's, though whole objects of the file may be left out. Optimizer slots are made as
    needed.
    """

    def __init__(self, root: object = None, **objects: object) -> None:
        for name, value in {**({} if root is None else {"root": root}), **objects}.items():
            setattr(self, name, value)
        if "save_counter" not in objects:
            with device(None):
                self.save_counter = Variable(np.int64(0), trainable=False, name="save_counter")

    def __setattr__(self, name: str, value: object) -> None:
        if value is None or (callable(value) and not isinstance(unwrapped(value), Holder)):
            raise cannot_hold(name, value)
        Contents({name: value})
        if hasattr(type(self), name):
            raise InvalidArgumentError(f"{name!r} is a method of Checkpoint; choose another name")
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"this Checkpoint has no {name!r}, only {list(vars(self))}")

    def save(self, file_prefix: io.PathLike) -> str:
        """Counts up `save_counter`, and writes `PREFIX-COUNT.safetensors`. Returns that path."""
        with CHECKPOINTS.measure("save") as transfer:
            count = self._count() + 1
            path = f"{named(file_prefix, 'the checkpoint')}-{count}{SUFFIX}"
            transfer.size = self._write(path, count)
        return path

    def write(self, file_prefix: io.PathLike) -> str:
        """Writes `PREFIX.safetensors`, and returns that path."""
        with CHECKPOINTS.measure("save") as transfer:
            path = named(file_prefix, "the checkpoint").removesuffix(SUFFIX) + SUFFIX
            transfer.size = self._write(path, self._count())
        return path

    def restore(self, save_path: io.PathLike | None) -> LoadStatus:
        """Sets every variable, or none. The file may hold more objects, but those named here must match it."""
        if save_path is None:
            return LoadStatus(restored=False)
        with CHECKPOINTS.measure("load") as transfer:
            path = find_file(save_path)
            if is_bundle(path) or is_version_1(path):
                raise UnimplementedError(
                    f"{path} is TensorFlow's, whose objects are not ours; read it with tw.train.load_checkpoint"
                )
            with TensorFile(path, CHECKPOINT) as file:
                transfer.size = file.size
                return self._restore(file)

    read = restore

    def _count(self) -> int:
        _refuse_tracing()
        return int(self.save_counter)

    def _contents(self) -> Contents:
        _refuse_tracing()
        objects = {"" if name == "root" else name: value for name, value in vars(self).items()}
        del objects["save_counter"]
        return Contents(objects)

    def _write(self, path: str, count: int) -> int:
        contents = self._contents()
        contents.check_optimizers()
        # Holding a variable's array keeps it from being updated in place, so none needs copying.
        tensors = {name: _value_of(name, variable) for name, variable in contents.with_slots().items()}
        content = {
            "objects": [name for name in vars(self) if name not in ("root", "save_counter")],
            "save_counter": count,
            "states": {name: state.saved() for name, state in contents.states.items()},
        }
        io.create_dirs(io.dirname(path))
        size = tensor_file.write(path, CHECKPOINT, tensors, content)
        _assign_all([(self.save_counter, np.int64(count))])
        return size

    def _restore(self, file: TensorFile) -> LoadStatus:
        contents = self._contents()
        slots = contents.possible_slots()
        with parsing(file.path):
            others = {expect(name, str) for name in file.content["objects"]} - vars(self).keys()
            count = np.int64(expect(file.content["save_counter"], int))
            optimizers = tuple(f"{path}/" for path in expect(file.content["states"], dict))
        wanted = {
            **contents.variables,
            **{key: pair[1] for key, pair in slots.items() if key in file.entries},
        }
        _refuse_differences(file, wanted, others, optimizers)
        restorers = _restorers(file, contents)
        for path, optimizer in contents._optimizers.items():
            prefixes = tuple(f"{path}/{slot}/".lstrip("/") for slot in optimizer._slot_names)
            saved = {name for name in file.entries if name.startswith(prefixes)}
            if saved and not saved & wanted.keys():
                raise without_model(path)
        arrays = {name: file.read(name) for name in wanted}
        for name, (optimizer, variable) in slots.items():
            if name in arrays:
                optimizer.build([variable])
        variables = contents.with_slots()
        for name in variables.keys() - arrays.keys():  # Slots that had not been made when it was saved.
            arrays[name] = np.zeros(variables[name].shape, variables[name].dtype.dtype)
        _assign_all(
            [*((variables[name], array) for name, array in arrays.items()), (self.save_counter, count)]
        )
        for restore in restorers:
            restore()
        return LoadStatus(True, [name for name in file.entries if name not in wanted])


def _refuse_tracing() -> None:
    if not executing_eagerly():
        raise FailedPreconditionError("a checkpoint cannot be saved or restored inside tw.function")


def _refuse_differences(
    file: TensorFile, wanted: Mapping[str, Variable], others: set[str], optimizers: tuple[str, ...]
) -> None:
    """`others` are objects of the file that were not asked for."""
    differences = []
    for name, variable in wanted.items():
        if (entry := file.entries.get(name)) is None:
            differences.append(f"{name} is not in the file")
        elif (entry.dtype.name, entry.shape) != (variable.dtype.name, variable._dims):
            here = f"{variable.dtype.name}{list(variable.shape)}"
            differences.append(f"{name} is {entry.dtype.name}{list(entry.shape)} in the file and {here} here")
    # An optimizer's slots go with their variables, which are named if they are missed.
    extra = [
        name
        for name in file.entries
        if name not in wanted and name.partition("/")[0] not in others and not name.startswith(optimizers)
    ]
    if differences or extra:
        unbuilt = "" if differences else ". A layer has no variables until it has been called"
        differences += [f"{name} is only in the file" for name in extra]
        raise FailedPreconditionError(
            f"{file.path} is from another model: {_first_few(differences)}{unbuilt}"
        )


def _restorers(file: TensorFile, contents: Contents) -> list[Callable[[], None]]:
    with parsing(file.path):
        saved = expect(file.content["states"], dict)
        try:
            for name in contents.states.keys() - saved.keys():
                raise FailedPreconditionError(f"it does not hold {name!r}")
            return [state.restorer(saved[name]) for name, state in contents.states.items()]
        except OpError as error:
            raise type(error)(f"{file.path} cannot be restored: {error}") from None


def _assign_all(values: Sequence[tuple[Variable, Array | np.int64]]) -> None:
    """Assigns all or none. Variables on custom devices come first, since only their assignment can fail."""
    ordinary = [(variable, array) for variable, array in values if variable._storage is None]
    for variable, _ in ordinary:
        variable._value()  # Waits for queued writes, which would land on the restored value.
    adopted = [(variable, variable._memory.adopt(array)) for variable, array in ordinary]
    with ExitStack() as undo:
        for variable, array in values:
            if variable._storage is not None:
                undo.callback(variable._put, variable._kept())
                variable._put(np.asarray(array))
        undo.pop_all()
    for variable, array in adopted:
        variable._put(array)


def _value_of(name: str, variable: Variable) -> Array:
    if variable._storage is None:
        return variable._value()
    storage = cast(Tensor, variable._kept())._storage
    assert storage is not None
    first, *others = storage.arrays()
    if any(other.shape != first.shape or other.tobytes() != first.tobytes() for other in others):
        raise FailedPreconditionError(
            f"{name} has components that differ, and a checkpoint holds one value; all_reduce them first"
        )
    return first


def _first_few(items: Sequence[str]) -> str:
    rest = len(items) - _NAMES_SHOWN
    return "; ".join(items[:_NAMES_SHOWN]) + (f"; and {rest} more" if rest > 0 else "")
