"""Input pipelines, as under `tf.data`.

    dataset = tw.data.Dataset.from_tensor_slices((x, y)).shuffle(1000).batch(32).map(scale).prefetch(2)

An element is a tensor, or tuples and dicts of tensors. A list is one tensor.

- Make one: `from_tensor_slices`, `from_tensors`, `from_generator`, `range`, `zip`.
- Change elements: `map`, `batch`, `padded_batch`, `unbatch`, `enumerate`, `apply`.
- Choose and order them: `filter`, `take_while`, `shuffle`, `repeat`, `take`, `skip`, `shard`, `concatenate`.
- Work ahead: `cache`, `prefetch`, and `num_parallel_calls` of `map`.
- Read it: `for`, `as_numpy_iterator`, `reduce`, `get_single_element`, and `iter`, which gives a
  `tw.data.Iterator` with `get_next`.
- Describe it: `element_spec`, `len`, and `cardinality`, which may be `INFINITE_CARDINALITY` or
  `UNKNOWN_CARDINALITY`.

- The functions of `map` and `filter` are traced once, when the method is called. Run Python for each element
  through `tw.numpy_function`, or in `from_generator`.
- `shuffle` gives a new order at each pass unless `reshuffle_each_iteration=False`. The orders follow
  `tw.random.set_seed`, and two data sets with the same `seed` are shuffled alike. They are not TensorFlow's
  orders.
- `cache` keeps the first complete pass in memory. It takes no file.
- After an error, an iterator refuses to go on. Make a new one.

From `from_tensor_slices` up to the first `batch`, the stages `shuffle`, `repeat`, `take`, `skip`, `shard` and
`cache` pass on only row numbers, and each batch is gathered from the arrays in one step. So put `map` after
`batch` where the function can take a batch.

`prefetch` runs the stages before it on a thread, and `AUTOTUNE` lets it hold 4 elements. `num_parallel_calls`
runs that many calls of `map` on threads, and keeps their order. With `AUTOTUNE` it uses one thread for each core
once the first 8 calls have each taken a millisecond, unless the function draws random numbers. Threads help where
the time goes to large ops, NumPy or waiting for files, since Python code holds the GIL. They end when their
iterator is exhausted, fails or is dropped.

Random ops on a pipeline's thread share one stream of numbers with the training loop. Give them a `seed` of their
own if a run must be repeatable.

In a traced function, a `for` over a data set, or over `enumerate` or `zip` of data sets, becomes a loop of the
graph, and `next(iterator)` takes an element at each call. A data set or iterator that is an argument is an input,
so one trace serves all that have the same `element_spec` and cardinality. A data set may also be made in the
function, from its tensors. Such a function cannot be saved.

Every stage is measured under `/tapewatch/data/`, and the one with the largest `stage_time` is the slow one. A
stage is named by its method, as in `batch` or `map(scale)`, or by the method's `name=`. Stages of one name share
their metrics. Row numbers are read up to 256 ahead. Under `tapewatch run`, a Python loop's wait counts as the
phase `data`.
"""

from .. import missing
from .iterators import Iterator
from .pipeline import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset

__all__ = ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset", "Iterator", "experimental"]

missing.explain_in(__name__)

experimental = missing.Namespace(
    _path="data.experimental",
    AUTOTUNE=AUTOTUNE,
    INFINITE_CARDINALITY=INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY=UNKNOWN_CARDINALITY,
    cardinality=Dataset.cardinality,
)
