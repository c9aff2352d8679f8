"""Dataset.from_arrays, IDX folders and .npz archives."""

import gzip
import random
import struct
import tracemalloc
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest

import tapewatch.runtime as tw
from support.object_stores import fresh_folder, write
from tapewatch.runtime.data.labelled import table
from tapewatch.runtime.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    ResourceExhaustedError,
)
from tapewatch.runtime.training import Dataset, load_data

X = np.random.default_rng(0).integers(0, 256, (10, 3, 2), np.uint8)
Y = np.arange(10, dtype=np.uint8) % 3
FASHION = Path("/usr/share/datasets/fashion-mnist")
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def npz(save=np.savez, /, *arrays, **named):
    save(file := BytesIO(), *arrays, **named)
    return file.getvalue()


def folder(files):
    root = fresh_folder("memory")
    for name, data in files.items():
        write(f"{root}/{name}", data)
    return root


def load_npz(data):
    return load_data(f"{folder({'d.npz': data})}/d.npz")


def contents(data):
    return [array.tolist() for part in (data.train, data.test) for array in (part.features, part.labels)]


def scaled(examples):
    return examples.take(np.arange(len(examples)))[0].numpy()


def mutations(data, count):
    dice = random.Random(0)
    for _ in range(count):
        at = dice.randrange(len(data))
        flipped = bytes([data[at] ^ 1 << dice.randrange(8)])
        yield data[:at] + dice.choice(
            [b"", flipped + data[at + 1 :], b"\xff" * 4 + data[at + 4 :], data[at + 1 :]]
        )


def test_a_fixed_fifth_is_held_out():
    data = Dataset.from_arrays(np.arange(10), Y)
    assert data.test.features.ravel().tolist() == [2, 8]
    assert data.train.features.ravel().tolist() == [0, 1, 3, 4, 5, 6, 7, 9]
    assert data.test.labels.tolist() == [2, 2]


def test_columns_are_standardized_by_the_training_rows_alone():
    data = Dataset.from_arrays([[1e100, 0.1], [3e100, 0.1], [2e100, 0.1]], [0, 1, 0], [[5e100, 0.6]], [1])
    np.testing.assert_allclose(scaled(data.train), [[-(1.5**0.5), 0], [1.5**0.5, 0], [0, 0]], atol=1e-6)
    np.testing.assert_allclose(scaled(data.test), [[3 * 1.5**0.5, 0.5]], rtol=1e-6)


def test_images_are_divided_by_their_largest_magnitude():
    x = np.array([[[-128, 64]], [[0, 32]]], np.int8)
    assert scaled(Dataset.from_arrays(x, [0, 1], x, [0, 1]).train).tolist() == [[[-1, 0.5]], [[0, 0.25]]]


@pytest.mark.parametrize(
    "labels",
    [Y.astype(float), Y[:, None], Y[None], np.eye(3)[Y], *(np.array(list("abc"), kind)[Y] for kind in "USO")],
)
def test_labels_may_be_numbers_text_or_one_hot(labels):
    data = Dataset.from_arrays(X, labels, X, labels)
    assert (data.train.labels.tolist(), data.classes) == (Y.tolist(), 3)
    assert data.class_names == (("a", "b", "c") if labels.dtype.kind in "USO" else None)


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        ((X, Y[:9]), InvalidArgumentError, "needs 10 labels"),
        ((X, Y, X[:, :2], Y), InvalidArgumentError, r"test examples have shape \(2, 2\)"),
        ((X, Y, X), InvalidArgumentError, "needs both"),
        ((X[:0], Y[:0]), InvalidArgumentError, "no examples"),
        ((X[:4], Y[:4]), InvalidArgumentError, "too few"),
        (([[1], [2, 3]], [0, 1]), InvalidArgumentError, "same shape"),
        ((X * 1j, Y), InvalidArgumentError, "real numbers"),
        ((X, np.ones((10, 2))), InvalidArgumentError, "one-hot"),
        ((np.where(Y == 2, np.nan, 1), Y), InvalidArgumentError, "example 2 holds nan"),
        ((Y * 1e300, Y), OutOfRangeError, "too large"),
        ((X, Y, X, Y.astype(str)), InvalidArgumentError, "both be text"),
        ((X, Y - 1.0), OutOfRangeError, "label -1.0 of training example 0"),
        ((X, Y / 2), OutOfRangeError, "not a whole number"),
        ((X, np.where(Y == 1, 255, Y)), OutOfRangeError, "label 255 of training example 1"),
        ((X, Y, X, Y + 1), OutOfRangeError, "label 3 of test example 2"),
        ((X, Y.astype(str), X, (Y + 1).astype(str)), OutOfRangeError, "not among"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(arrays, error, message):
    with pytest.raises(error, match=message):
        Dataset.from_arrays(*arrays)


def test_batches_cover_every_example_once_and_can_be_skipped():
    examples = Dataset.from_arrays(X, np.arange(10), X, Y).train
    whole, rest = ([y.numpy().tolist() for _, y in examples.batches(4, 1, skip)] for skip in (0, 1))
    assert sorted(whole[0] + whole[1] + whole[2]) == list(range(10)) != whole[0] + whole[1] + whole[2]
    assert rest == whole[1:]


def test_the_digits_are_built_in():
    data = load_data()
    assert (len(data.train), len(data.test), data.example_shape, data.classes) == (1438, 359, (8, 8), 10)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "name",
    [
        "{}-{}-idx{}-ubyte",
        "{}-{}-idx{}-ubyte.gz",
        "{}-{}.idx{}-ubyte",
        "emnist-digits-{}-{}-idx{}-ubyte (1).gz",
    ],
)
def test_idx_files_are_found_under_the_names_people_have(name, pack):
    parts = {
        ("train", "images", 3): X,
        ("train", "labels", 1): Y,
        ("t10k", "images", 3): X[:2],
        ("test", "labels", 1): Y[:2],
    }
    files = {name.format(*key): pack(idx(array)) for key, array in parts.items()}
    data = load_data(folder({**files, f"._{IMAGES}": b"junk", "README": b""}))
    assert contents(data) == [X.tolist(), Y.tolist(), X[:2].tolist(), Y[:2].tolist()]


@pytest.mark.parametrize(
    ("code", "dtype"), [(9, "i1"), (0xB, ">i2"), (0xC, ">i4"), (0xD, ">f4"), (0xE, ">f8")]
)
def test_idx_values_are_big_endian(code, dtype):
    x = (X // 2 - 50.0).astype(dtype)
    files = {IMAGES: idx(x, code), f"{IMAGES}.gz": gzip.compress(idx(x, code)), LABELS: idx(Y)}
    assert load_data(folder(files)).test.features.tolist() == x[[2, 8]].tolist()


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs the dataset-fashion-mnist package")
def test_fashion_mnist():
    data = load_data(FASHION)
    assert (data.train.features.shape, data.test.features.shape) == ((60000, 28, 28), (10000, 28, 28))
    assert np.bincount(data.train.labels).tolist() == [6000] * 10
    assert data.train.labels[:5].tolist() == [9, 0, 0, 3, 0]
    assert data.train.features.mean() / 255 == pytest.approx(0.286, abs=1e-3)


@pytest.mark.parametrize(
    ("files", "error", "message"),
    [
        ({}, NotFoundError, f"no {IMAGES}"),
        ({IMAGES: idx(X), "t10k-images-idx3-ubyte": idx(X)}, NotFoundError, "no t10k-labels"),
        ({IMAGES: idx(X), f"other-{IMAGES}": idx(X)}, InvalidArgumentError, "keep one set"),
        ({IMAGES: b""}, DataLossError, "truncated"),
        ({IMAGES: idx(X)[:-1]}, DataLossError, f"{IMAGES} is truncated"),
        ({IMAGES: gzip.compress(idx(X))[:-1]}, DataLossError, "truncated"),
        ({IMAGES: idx(X) + b"\0"}, DataLossError, "holds more"),
        ({IMAGES: b"<html>Not Found"}, DataLossError, "not an IDX file"),
        ({IMAGES: b"\0\0\x08\3" + b"\xff" * 12}, ResourceExhaustedError, "16 GiB"),
        ({IMAGES: idx(X[:9])}, InvalidArgumentError, "needs 9 labels"),
    ],
)
def test_a_bad_idx_folder_is_explained(files, error, message):
    with pytest.raises(error, match=f"^memory://.*{message}"):
        load_data(folder({LABELS: idx(Y), **files}))


def claiming(shape):
    with zipfile.ZipFile(file := BytesIO(), "w") as archive:
        for name in "xy":
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array_header_1_0(
                    member, {"descr": "u1", "fortran_order": False, "shape": shape}
                )
    return file.getvalue()


def test_a_claimed_size_is_never_allocated():
    root = folder(
        {IMAGES: struct.pack(">III", 0x802, 2**16, 2**16), LABELS: idx(Y), "d.npz": claiming((2**32,))}
    )
    tracemalloc.start()
    try:
        for path in root, f"{root}/d.npz":
            with pytest.raises(DataLossError, match="truncated"):
                load_data(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


BULK = 2**26


def zipped(method, x):
    with zipfile.ZipFile(file := BytesIO(), "w", method) as archive:
        archive.writestr("x.npy", x)
        with archive.open("y.npy", "w") as member:
            np.save(member, Y)
    return {"d.npz": file.getvalue()}


def zeros_claiming(shape, dtype="u1", size=BULK):
    np.lib.format.write_array_header_1_0(
        file := BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    return file.getvalue() + bytes(size)


def gzipped_images(rows, columns):
    return {IMAGES: gzip.compress(struct.pack(">III", 0x802, rows, columns) + bytes(BULK), 6), LABELS: idx(Y)}


DEFLATE = zipfile.ZIP_DEFLATED
PACKED_CLAIMS = {
    "claims a header": lambda: zipped(DEFLATE, b"\x93NUMPY\2\0" + struct.pack("<I", BULK) + b" " * BULK),
    "archive is truncated": lambda: zipped(DEFLATE, zeros_claiming((10, BULK))),
    "truncated or damaged": lambda: zipped(zipfile.ZIP_BZIP2, zeros_claiming((10, BULK))),
    "holds more": lambda: zipped(DEFLATE, zeros_claiming((10, BULK // 10))),
    "needs 64 labels": lambda: zipped(DEFLATE, zeros_claiming((64, BULK // 64))),
    "must be real numbers": lambda: zipped(DEFLATE, zeros_claiming((10, 2**19), "<c16", 10 * 2**23)),
    "ubyte is truncated": lambda: gzipped_images(10, BULK),
    "needs 32 labels": lambda: gzipped_images(32, BULK // 32),
    "MiB of text": lambda: {"t.csv.gz": gzip.compress(b"1,a\n" * (BULK // 4), 6)},
}


@pytest.mark.parametrize("message", PACKED_CLAIMS)
def test_a_small_file_that_unpacks_to_a_large_wrong_one_is_refused_in_little_memory(message, monkeypatch):
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", BULK - 1)
    root = folder(files := PACKED_CLAIMS[message]())
    tracemalloc.start()
    try:
        with pytest.raises(tw.errors.OpError, match=message):
            load_data(root if IMAGES in files else f"{root}/{next(iter(files))}")
        assert tracemalloc.get_traced_memory()[1] < BULK // 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", [DEFLATE, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_sparse_array_is_read_however_well_it_packs(method):
    np.save(file := BytesIO(), x := np.eye(10, 20_000, dtype=np.uint8))
    data = load_npz(zipped(method, file.getvalue())["d.npz"])
    assert contents(data) == contents(Dataset.from_arrays(x, Y))


@pytest.mark.parametrize(
    "names", ["x y", "X Y", "images labels", "data target", "x_train y_train", "trainX trainY", "arr_0 arr_1"]
)
def test_npz_arrays_are_found_under_the_names_people_give_them(names):
    data = load_npz(npz(**dict(zip(names.split(), (X, Y), strict=True))))
    assert contents(data) == contents(Dataset.from_arrays(X, Y))


def test_an_npz_may_have_a_test_set_other_arrays_and_any_layout():
    x = np.asfortranarray(X.astype(">f4"))
    arrays = {"test_labels": Y[:2], "test_images": x[:2], "train_images": x, "train_labels": Y}
    arrays["notes"] = np.array([{}])
    assert contents(load_npz(npz(np.savez_compressed, **arrays))) == contents(
        Dataset.from_arrays(X, Y, X[:2], Y[:2])
    )


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (npz(x=X), InvalidArgumentError, "no array y_train"),
        (npz(x=X, y=Y, x_test=X), InvalidArgumentError, "no array y_test"),
        (npz(np.savez, X, Y, X, Y), InvalidArgumentError, "name them"),
        (npz(x=X, images=X, y=Y), InvalidArgumentError, "keep one"),
        (npz(x=X, y=Y.astype(object)), InvalidArgumentError, "Python objects"),
        (npz(x=X, y=Y)[:-30], DataLossError, "truncated"),
        (b"", DataLossError, "truncated"),
        (claiming((2**20, 2**20)), ResourceExhaustedError, "16 GiB"),
        (claiming((-1,)), InvalidArgumentError, "no examples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_npz_is_explained(data, error, message):
    with pytest.raises(error, match=message):
        load_npz(data)


@pytest.mark.parametrize("form", ["idx", "idx.gz", "npz", "compressed npz"])
def test_a_mutated_file_is_refused_or_read_rightly(form):
    original = {
        "idx": idx(X), "idx.gz": gzip.compress(idx(X), mtime=0),
        "npz": npz(x=X, y=Y), "compressed npz": npz(np.savez_compressed, x=X, y=Y),
    }[form]  # fmt: skip
    expected, refused = Dataset.from_arrays(X, Y), 0
    for data in mutations(original, 300):
        try:
            loaded = load_npz(data) if "npz" in form else load_data(folder({IMAGES: data, LABELS: idx(Y)}))
        except (DataLossError, InvalidArgumentError, ResourceExhaustedError):
            refused += 1
        else:  # Plain IDX has no checksum, so only its shape can be vouched for.
            assert loaded.example_shape == (3, 2)
            assert form == "idx" or contents(loaded) == contents(expected)
    assert refused > 100


@pytest.mark.parametrize(
    ("data", "message"), [(idx(X), "give the folder"), (npz(np.save, X), "np.savez"), (b"PAR1\x15\0", "Parquet")],
    ids=["idx", "npy", "parquet"],
)  # fmt: skip
def test_other_kinds_of_file_are_named(tmp_path, data, message):
    with pytest.raises(InvalidArgumentError, match=message):
        load_data(write(tmp_path / "data", data))


def test_a_missing_path_is_named_once(tmp_path):
    with pytest.raises(NotFoundError, match="No such file") as caught:
        load_data(tmp_path / "absent")
    assert str(caught.value).count("absent") == 1


def test_a_label_needs_a_table():
    root = folder({IMAGES: idx(X), LABELS: idx(Y), "d.npz": npz(x=X, y=Y)})
    for path in None, root, f"{root}/d.npz":
        with pytest.raises(InvalidArgumentError, match="names a column of a table"):
            load_data(path, "kind")


@pytest.mark.parametrize("name", ["", "d.npz", "t.csv"])
@pytest.mark.parametrize("after", [0, 1])
def test_a_failed_read_keeps_its_code_and_is_counted(name, after, metrics):
    root = folder(
        {IMAGES: idx(X), LABELS: idx(Y), "d.npz": npz(x=X, y=Y), "t.csv": b"x,y\n" + b"1,a\n2,b\n" * 2**16}
    )
    with (
        tw.faults.inject("file", "read", error="UNAVAILABLE", after=after),
        pytest.raises(tw.errors.UnavailableError),
    ):
        load_data(f"{root}/{name}")
    metrics.assert_delta("/tapewatch/file/errors", 1, scheme="memory", operation="read", code="UNAVAILABLE")
