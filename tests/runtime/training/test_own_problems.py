"""A Trainer on a loss, metrics and batches of the user's own, and what it trains predicting from raw rows."""

import math
from pathlib import Path

import numpy as np
import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.errors import InvalidArgumentError
from tapewatch.runtime.training import Dataset, Predictor, Trainer, save_predictor

pytestmark = pytest.mark.usefixtures("seeded_context")
both_ways = pytest.mark.parametrize("traced", [False, True])
X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
Y = X @ np.float32([1, -2, 3])
BATCHES = [(X[at : at + 16], Y[at : at + 16]) for at in range(0, 40, 16)]


def linear(rate=0.1, **options):
    return Trainer(tw.nn.Dense(1, kernel_initializer="zeros"), tw.optimizers.SGD(rate), **options)


@both_ways
def test_the_history_has_each_epochs_mean_of_the_loss_and_the_metrics(traced, watched):
    def bias(labels, outputs):
        return outputs[:, 0] - labels

    trainer = linear(0.0, loss="mse", metrics=[bias], traced=traced)
    history = trainer.fit(BATCHES, epochs=2, validation=BATCHES[:1])
    expected = {"loss": (Y**2).mean(), "bias": -Y.mean()}
    expected |= {"validation_loss": (Y[:16] ** 2).mean(), "validation_bias": -Y[:16].mean()}
    assert history == {name: pytest.approx([value] * 2, rel=1e-5) for name, value in expected.items()}
    assert watched.value("/tapewatch/train/scalar", name="bias") == history["bias"][-1]
    assert watched.total("/tapewatch/train/examples") == 80
    assert watched.value("/tapewatch/train/step_flops") > 4 * 16 * 3


@both_ways
def test_clipping_bounds_the_update_and_the_norm_before_it_is_recorded(traced, watched):
    trainer = linear(1.0, loss=lambda y, outputs: 300 * outputs, clipnorm=0.5, traced=traced)
    trainer.step([[3.0, 4.0, 0.0]], [0.0])
    assert watched.value("/tapewatch/train/gradient_norm") == pytest.approx(300 * math.sqrt(26))
    assert float(tw.linalg.global_norm(trainer.model.variables)) == pytest.approx(0.5)


@pytest.mark.parametrize(
    "batches",
    [lambda: BATCHES, lambda: iter(BATCHES), lambda: tw.data.Dataset.from_tensor_slices((X, Y)).batch(16)],
)
def test_any_iterable_of_batches_trains_alike(batches):
    by_hand, fitted = linear(loss="mse"), linear(loss="mse")
    for batch in BATCHES:
        by_hand.step(*batch)
    fitted.fit(batches(), epochs=1)
    np.testing.assert_array_equal(fitted.model.kernel, by_hand.model.kernel)


def test_an_iterator_lasts_for_one_epoch_and_says_so(caplog):
    assert len(linear(loss="mse").fit(iter(BATCHES), epochs=3)["loss"]) == 1
    assert "an iterator cannot start again" in caplog.text


def test_a_run_on_batches_resumes_in_the_middle_of_an_epoch(tmp_path):
    whole, first, second = (linear(loss="mse") for _ in range(3))
    whole.fit(BATCHES, epochs=3)
    checkpoints = tw.training.Checkpoints(tmp_path)
    first.fit(BATCHES, 3, on_step=lambda loss: first.steps == 4 and first.stop(), checkpoints=checkpoints)
    second.fit(BATCHES, 3, checkpoints=tw.training.Checkpoints(tmp_path))
    assert second.steps == 5
    np.testing.assert_array_equal(second.model.kernel, whole.model.kernel)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: linear(loss="hinge"), "one of cross_entropy, mse, mae"),
        (lambda: linear(clipnorm=0), "clipnorm must be"),
        (lambda: linear(metrics=[lambda y, z: y, lambda y, z: z]), "give the metrics as a dict"),
        (lambda: linear().fit(X), "an iterable of"),
        (lambda: linear().fit([]), "no batch"),
        (lambda: linear().fit([{"x": X}]), "a pair of features and labels"),
        (lambda: linear(loss="mse").step(X, X), r"gives shape \(40, 1\), but the labels have \(40, 3\)"),
        (lambda: Dataset.from_arrays(X, Y), "--task regression"),
        (lambda: Dataset.from_arrays(X, ["a"] * 40, task="regression"), "must be numbers"),
    ],
)
def test_a_misuse_is_named(action, message):
    with pytest.raises(tw.errors.OpError, match=message):
        action()


@both_ways
def test_token_ids_stay_as_they_are_and_texts_may_differ_in_length(traced):
    ids = np.random.default_rng(0).integers(50, size=(200, 6)).astype(np.uint16)
    data = Dataset.from_arrays(ids, (ids + 1) % 50, scale=False)
    model = tw.nn.Sequential([tw.nn.Embedding(50, 16), tw.nn.Dense(data.classes)])
    trainer = Trainer(model, tw.optimizers.Adam(0.1), traced=traced)
    assert trainer.fit(data, epochs=15)["accuracy"][-1] == trainer.evaluate(data.test).accuracy == 1
    assert trainer.step([[1, 2, 3]], [[2, 3, 4]]) < 0.1


def test_a_regression_reports_its_error_in_the_labels_unit_and_predicts_in_it(tmp_path):
    prices = 5e5 + 1e4 * Y.astype(np.float64)
    data = Dataset.from_arrays(X * 100 + 7, prices, task="regression")
    (trainer := linear(0.02)).fit(data, epochs=20)
    result = trainer.evaluate(data.test)
    save_predictor(tmp_path, trainer.model, data)
    errors = Predictor(tmp_path).predict(data.test.features) - data.test.labels
    assert result.metrics == pytest.approx(
        {"rmse": np.sqrt((errors**2).mean()), "mae": np.abs(errors).mean()}, 1e-4
    )
    assert 100 < result.metrics["rmse"] < prices.std()
    assert math.isnan(result.accuracy)


def test_a_whole_numbered_label_that_looks_continuous_is_warned_of(tmp_path, caplog):
    (tmp_path / "t.csv").write_text("x,age\n" + "".join(f"{n / 7},{20 + n % 45}\n" for n in range(300)))
    assert tw.training.load_data(tmp_path / "t.csv", "age").classes == 45
    assert "column 'age' looks continuous" in caplog.text


def table_predictor(folder):
    """Its model gives the scaled features of `size`, `colour=blue` and `colour=red` as logits."""
    rows = "".join(f"{n},{n % 10},{['red', 'blue'][n % 2]},{'abc'[n % 3]}\n" for n in range(50))
    (folder / "train.csv").write_text(f"id,size,colour,kind\n{rows}")
    save_predictor(folder, tw.nn.Flatten(), tw.training.load_data(folder / "train.csv", "kind"))
    return Predictor(folder)


@pytest.mark.parametrize(
    "text",
    [
        "size,colour\n9.5,red\n0,blue\n,red\n",
        '\ufeffColour;note;SIZE;kind\r\nred;"a;b";9,5;\r\nblue;;0;\r\nred;;NA;a\r\n',
        "Exported rows\n\ncolour\tsize\n red \t9.5\nblue\t0\nred\t\n",
    ],
)
def test_rows_are_read_with_their_columns_in_any_order(tmp_path, text):
    (tmp_path / "new.csv").write_bytes(text.encode())
    assert table_predictor(tmp_path).predict_file(tmp_path / "new.csv").tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "size,colour\n1,red\n2,Red\n",
            "line 3, column 'colour': training saw no 'Red', only 'blue', 'red'. Did",
        ),
        ("size,color\n1,red\n", "names no column 'colour', only 'size', 'color'. Did you mean 'color'"),
        ("size,colour\nbig,red\n", "line 2, column 'size': 'big' is not a number"),
        ("size,colour\n", "a header but no rows"),
    ],
)
def test_rows_that_do_not_fit_get_a_message_that_says_where(tmp_path, text, message):
    (tmp_path / "new.csv").write_text(text)
    with pytest.raises(tw.errors.OpError, match=f"new.csv: .*{message}"):
        table_predictor(tmp_path).predict_file(tmp_path / "new.csv")


def test_a_table_of_one_column_needs_no_separator(tmp_path):
    (tmp_path / "t.csv").write_text("floor area,y\n" + "".join(f"{n},{2 * n}\n" for n in range(20)))
    save_predictor(tmp_path, tw.nn.Flatten(), tw.training.load_data(tmp_path / "t.csv", task="regression"))
    (tmp_path / "new.csv").write_text("floor area\n1.5\n100\n")
    assert Predictor(tmp_path).predict_file(tmp_path / "new.csv") == pytest.approx([3, 200], abs=1e-3)


def test_images_are_predicted_from_an_npz(digits, tmp_path):
    (trainer := Trainer(tw.training.mlp(digits, [16]), tw.optimizers.Adam(0.01))).fit(digits, epochs=2)
    save_predictor(tmp_path, trainer.model, digits)
    np.savez(tmp_path / "new.npz", digits.test.features)
    predicted = Predictor(tmp_path).predict_file(tmp_path / "new.npz")
    assert (predicted == digits.test.labels).mean() == pytest.approx(trainer.evaluate(digits.test).accuracy)
    with pytest.raises(InvalidArgumentError, match=r"shape \(None, 8, 8\), got float64 of shape \(2, 64\)"):
        Predictor(tmp_path).predict(np.zeros((2, 64)))


def test_a_predictor_of_format_1_still_predicts(tmp_path):
    stored = Predictor(Path(__file__).parents[2] / "fixtures" / "storage" / "predictor-v1")
    (tmp_path / "new.csv").write_text("size,colour\n9.5,red\n0,blue\n,red\n")
    assert (stored.label, stored.class_names) == ("kind", ("a", "b", "c"))
    assert stored.predict_file(tmp_path / "new.csv").tolist() == ["a", "b", "c"]
