import csv
import gzip
import json
import logging
import random
import subprocess
import sys
import zipfile
from io import StringIO

import numpy as np
import pytest

from support.object_stores import write
from tapewatch.runtime import errors
from tapewatch.runtime.data.labelled import table
from tapewatch.runtime.training import load_data

CLEAN = """\
length,mass,island,species
39.1,3750,Dream,Adélie
46.5,950,Süd,Gentoo
-0.25,4100,Dream,Adélie
50,5200,Süd,Chin strap
41.75,3300,Süd,Gentoo
38.2,2900,Dream,Adélie
"""
FEATURES = [[39.1, 3750, 1, 0], [46.5, 950, 0, 1], [-0.25, 4100, 1, 0], [50, 5200, 0, 1], [41.75, 3300, 0, 1],
            [38.2, 2900, 1, 0]]  # fmt: skip
LABELS = [0, 2, 0, 1, 2, 0]
HEADER, *ROWS = CLEAN.splitlines()
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def load(text, label="species", ignore=()):
    path = write("memory://table.csv", text.encode() if isinstance(text, str) else text)
    return load_data(path, label, ignore)


def in_file_order(data):
    """Of six rows, the last is the one held out."""
    return [
        np.concatenate([getattr(data.train, name), getattr(data.test, name)]).tolist()
        for name in ("features", "labels")
    ]


def with_column(name, cells, separator=","):
    rows = zip(CLEAN.replace(",", separator).splitlines(), [name, *cells.split("|")], strict=True)
    return "".join(f"{cell}{separator}{row}\n" for row, cell in rows)


@pytest.fixture
def notes(monkeypatch):
    handler, said = logging.Handler(), []
    handler.emit = lambda record: said.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger("tapewatch"), "handlers", [handler])
    return said


SAME = {
    "clean": CLEAN,
    "gzipped": gzip.compress(CLEAN.encode()),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace("Chin strap", '"Chin strap"').replace(",", "  "),
    "decimal commas": SEMICOLONS,
    "grouped by points": SEMICOLONS.replace("3750", "3.750").replace("4100", "4.100"),
    "grouped by spaces": SEMICOLONS.replace("3750", "3\u202f750"),
    "grouped by commas": CLEAN.replace("3750", '"3,750"'),
    "minus sign and exponent": CLEAN.replace("-0.25", "\u22122.5E-1"),
    "separator hint": "sep=;\n" + SEMICOLONS,
    "title": "Penguins, by species\nspecies\nTarget:,species\n\n" + CLEAN,
    "padded title": "Penguins;;;\n;;;\n" + SEMICOLONS,
    "blank rows and comments": CLEAN.replace("\n", "\n\n,,,\n  \n# a remark\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "all quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "repeated header": "\n".join([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
    "letter case": CLEAN.replace("species", " SPECIES\xa0"),
    "invisible marks": CLEAN.replace("Dream", "Dream\0", 1).replace(
        "Gentoo", "\x1b[1mGentoo\x1b[0m\u200b", 1
    ),
    "decomposed accents": CLEAN.replace("é", "e\u0301", 1),
}


@pytest.mark.parametrize("form", SAME)
def test_a_table_as_people_save_it_reads_as_a_clean_one(form, notes):
    data = load(SAME[form])
    assert in_file_order(data) == [FEATURES, LABELS]
    assert (data.class_names, notes) == (("Adélie", "Chin strap", "Gentoo"), [])


@pytest.mark.parametrize(
    ("name", "cells", "why"),
    [
        ("", "0|1|2|3|4|5", "numbers the rows"),
        ("PassengerId", "7|3|9|12|4|5", "numbers the rows"),
        ("name", "Al|Bo|Cy|Di|Ed|Flo", "6 different texts"),
        ("day", "2024-01-02|01.02.2024|1/2/24||2 Jan 2024|2024-01-02T10:00:00Z", "dates"),
        ("notes", "||NA|||", "empty"),
    ],
)
def test_columns_that_are_no_features_are_left_out_and_named(name, cells, why, notes):
    assert in_file_order(load(with_column(name, cells))) == [FEATURES, LABELS]
    [note] = notes
    assert why in note
    assert (name or "column 1") in note


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("acid", "1|2|3|4|5|6", [1, 2, 3, 4, 5, 6]),
        ("price", '$1.50|-$2|"$1,000.00"|$.5|0|$-6', [1.5, -2, 1000, 0.5, 0, -6]),
        ("share", "1%|2.5 %|3%|4%|5%|6%", [1, 2.5, 3, 4, 5, 6]),
        ("three decimals", "1.250|2.500|3|4|5|6", [1.25, 2.5, 3, 4, 5, 6]),
    ],
)
def test_numbers(name, cells, values):
    assert [row[0] for row in in_file_order(load(with_column(name, cells)))[0]] == values


@pytest.mark.parametrize("ignore", ["ticket", ["Ticket"], ("TICKET", "ticket")])
def test_an_ignored_column_may_hold_anything(ignore, notes):
    text = with_column("Ticket", "A/5 21171|113803|373450|330877|17463|349909")
    with pytest.raises(errors.InvalidArgumentError, match=r"'A/5 21171' is not a number.*--ignore"):
        load(text)
    assert (in_file_order(load(text, ignore=ignore)), notes) == ([FEATURES, LABELS], [])


def test_an_ignored_column_is_not_taken_for_the_label():
    text = with_column("class", "1|2|3|1|2|3").replace("species", "target")
    assert in_file_order(load(text, None, "class")) == [FEATURES, LABELS]


@pytest.mark.parametrize(
    ("ignore", "message"),
    [
        ("iland", "no column 'iland'.*Did you mean 'island'"),
        ("mass,island", "Name each column on its own"),
        ("Species", "'species' holds the label"),
        (["length", "mass", "island"], "nothing but column 'species'"),
        ([2], "must be the names of columns"),
        (2, "must be the names of columns"),
    ],
)
def test_what_cannot_be_ignored_is_named(ignore, message):
    with pytest.raises(errors.OpError, match=message):
        load(CLEAN, ignore=ignore)


def test_missing_numbers_take_the_mean_of_the_training_rows(notes):
    features, _ = in_file_order(load(with_column("age", "1||3|N/A|8|1000")))
    assert [row[0] for row in features] == pytest.approx([1, 4, 3, 4, 8, 1000])
    assert notes == [
        "column 'age' has no value in 2 of its rows, first on line 3; its mean, 4, is used there"
    ]


def test_categories_that_look_like_numbers_are_pointed_out(notes):
    assert load(with_column("size", "5 kg|9 kg|5 kg|9 kg|5 kg|9 kg")).example_shape == (6,)
    assert "'size' is read as categories" in notes[0]


@pytest.mark.parametrize(
    ("cells", "names", "labels"),
    [
        ("-1|1|1.0|-1|+1|1", ("-1", "1"), [0, 1, 1, 0, 1, 1]),
        ("10|9|2024|9|9|10", ("9", "10", "2024"), [1, 0, 2, 0, 0, 1]),
        (f"{2**53}|{2**53 + 1}|1|1|1|1", ("1", f"{2**53}", f"{2**53 + 1}"), [1, 2, 0, 0, 0, 0]),
        ("a|A|None|a|A|a", ("A", "None", "a"), [2, 0, 1, 2, 0, 2]),
        ("2|3|K|2|3|2", ("2", "3", "K"), [0, 1, 2, 0, 1, 0]),
    ],
)
def test_labels_are_numbered_in_order(cells, names, labels):
    data = load(with_column("Class", cells), None)
    assert (data.class_names, in_file_order(data)[1]) == (names, labels)


def test_a_label_that_occurs_once_is_pointed_out(notes):
    load("x,species\n" + "1,cat\n2,dog\n" * 10 + "3,dgo\n")
    assert notes == ["line 22, column 'species': no other row has the label 'dgo'; is it misspelled?"]


def test_columns_that_pandas_numbered_are_a_header():
    assert load("0,1,2\n" + "5,1.5,0\n6,2.5,1\n" * 3, "2").example_shape == (2,)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "remark", ["seen at noon/on the ice", "one, two/three, four/five, six", "a|b/c|d", "a b//c d"]
)
def test_a_quoted_cell_may_span_lines(separator, line_break, remark, notes):
    remarks = ["remark", *(f"{n} {remark}".replace("/", line_break) for n in range(6))]
    rows = [[*row.split(","), cell] for row, cell in zip(CLEAN.splitlines(), remarks, strict=True)]
    csv.writer(text := StringIO(), delimiter=separator).writerows(rows)
    assert (in_file_order(load(text.getvalue(), ignore="remark")), notes) == ([FEATURES, LABELS], [])


def test_bars_inside_cells_do_not_pass_for_the_separator_below_a_title():
    text = "Films of 2024\n" + with_column("genres", "|".join("x" * 6)).replace(
        "\nx", "\nsea|war|cold|epic|long"
    )
    assert in_file_order(load(text, ignore="genres")) == [FEATURES, LABELS]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("\n".join(ROWS), "Adélie"),
        ("0,1,cat\n" + "0,0,dog\n1,1,cat\n" * 4, "cat"),
        ("ann,1.5,y\n" + "bo,2.5,n\ncy,3.5,y\n" * 4, None),
        ("red,round,apple\n" + "green,round,apple\nred,long,chili\n" * 4, "apple"),
        ("red,round,apple\n" + "green,round,apple\nred,long,chili\ngreen,long,chili\n" * 4, "chili"),
    ],
)
def test_a_row_is_not_taken_for_a_missing_header(text, label):
    with pytest.raises(errors.InvalidArgumentError, match="add a header row"):
        load(text, label)


@pytest.mark.parametrize("header", ["links,words,spam", "0,1,spam", "2023,2024,kind"])
def test_a_header_may_hold_a_label_or_numbers(header):
    data = load(f"{header}\n" + "3,40,spam\n5,200,ham\n" * 5, header[-4:])
    assert (data.class_names, len(data.train) + len(data.test)) == (("ham", "spam"), 10)


@pytest.mark.parametrize(
    ("one", "other"),
    [("Dream", "DREAM"), ("Süd", "Sud"), ("New York", "new_york"), ("Dr", "Dr."), ("m", "M"), ("", "N/A")],
)
def test_two_spellings_of_a_category_are_pointed_out(one, other, notes):
    assert load(with_column("place", f"{one}|far|{other}|far|{one}|far")).example_shape == (7,)
    [note] = notes
    assert note.startswith(
        f"line 4, column 'place': {other!r} and {one!r} on line 2 are read as two categories"
    )


@pytest.mark.parametrize("cells", ["A|A-|A+", "x1-2|x12|x", "None||some"])
def test_categories_that_are_merely_alike_get_no_warning(cells, notes):
    assert (load(with_column("grade", f"{cells}|{cells}")).example_shape, notes) == ((7,), [])


def test_rows_without_a_label_can_be_left_out(notes):
    text = "\n".join([HEADER, "1,broken,Nowhere,", *ROWS[:3], "2,3,Dream,NA", *ROWS[3:]])
    with pytest.raises(errors.InvalidArgumentError, match=r"line 2, .* 2 of 8 rows .*--drop-missing-labels"):
        load(text)
    data = load_data("memory://table.csv", "species", drop_missing_labels=True)
    assert in_file_order(data) == [FEATURES, LABELS]
    assert notes == ["column 'species' has no label in 2 of 8 rows, first on line 2; they are left out"]
    with pytest.raises(errors.InvalidArgumentError, match="no label in any row"):
        load("species,x\n" + ",1\n" * 6)
    with pytest.raises(errors.InvalidArgumentError, match="only a table's rows"):
        load_data(drop_missing_labels=True)


REFUSED = {
    "line 3, column 'mass': '9S0' is not a number": CLEAN.replace("950", "9S0"),
    "line 3, column 'mass': '#DIV/0!' is not": CLEAN.replace("950", "#DIV/0!"),
    "line 3, column 'mass': '-inf' is not a finite": CLEAN.replace("950", "-inf"),
    "line 3, column 'length': '46.5' and '39,1' on line 2 have different decimal": SEMICOLONS.replace(
        "46,5", "46.5"
    ),
    "line 3, column 'mass': '950%' and '3750' on line 2 have different units": CLEAN.replace("950", "950%"),
    "line 2, column 'x': '1.234' could be 1.234 or 1234": "x;species\n" + "1.234;a\n950;b\n" * 3,
    "line 2, column 'x': '1,234' could be 1234 or 1.234": "x,species\n" + '"1,234",a\n950,b\n' * 3,
    "line 3 has 5 cells, but the header has 4": CLEAN.replace("46.5", "46,5"),
    "line 7 has 2 cells": CLEAN[:-16],
    "line 8 has 1 cell,": CLEAN + "Source: a survey\n",
    "line 8, column 'species': 'Total' looks like a summary": CLEAN + "215,20200,,Total\n",
    "line 3: unexpected end of data": CLEAN.replace("950", '"950'),
    "line 5, column 'species': the label is empty": CLEAN.replace("Chin strap", ""),
    "line 5, column 'species': 'gentoo' differs from 'Gentoo' on line 3": CLEAN.replace(
        "Chin strap", "gentoo"
    ),
    "line 3, column 'species': '0.5' is not a whole number": "x,species\n" + "1,1\n2,0.5\n" * 3,
    "two classes or more": "x,species\n" + "1,a\n" * 6,
    "30 different values in 30 rows": "x,species\n" + "".join(f"1,{n}\n" for n in range(30)),
    "nothing but column 'species'.*'id' is left out": "id,species\n"
    + "".join(f"{n},{n % 2}\n" for n in range(6)),
    "no column 'species'.*Did you mean 'specie'": CLEAN.replace("species", "specie"),
    "columns 3 .* and 4 .* could each be the label": CLEAN.replace("island", "species"),
    "line 1 holds numbers .* add a header": "\n".join(ROWS),
    "a header but no rows": HEADER,
    "no table here": "",
    "line 2 is not UTF-8": CLEAN.encode("cp1252"),
    "line 1 is not UTF-8": CLEAN.encode("utf-16"),
    "is truncated": gzip.compress(CLEAN.encode())[:-9],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_ambiguous_or_wrong_is_named(message):
    with pytest.raises(errors.OpError, match=f"^memory://table.csv: .*{message}"):
        load(REFUSED[message])


def test_without_a_label_the_columns_are_listed():
    with pytest.raises(errors.InvalidArgumentError, match=r"--label.*'island', 'species'"):
        load(CLEAN, None)


def test_a_spreadsheet_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(errors.InvalidArgumentError, match="save a spreadsheet as CSV"):
        load_data(tmp_path / "book.xlsx", "species")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_for_the_unpacked_text(pack, monkeypatch):
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", 1000)
    with pytest.raises(errors.ResourceExhaustedError, match="MiB of text"):
        load(pack(CLEAN.encode() * 10))


@pytest.mark.parametrize("separator", ["\t", " "])
def test_a_long_table_agrees_with_numpy(tmp_path, separator):
    dice = np.random.default_rng(0)
    values = np.c_[dice.normal(size=(300, 299)).round(1), dice.integers(0, 3, 300)]
    np.savetxt(
        tmp_path / "t.tsv",
        values,
        delimiter=separator,
        header=separator.join([*(f"f{n}" for n in range(299)), "y"]),
    )
    data = load_data(tmp_path / "t.tsv")
    rows = np.concatenate([np.c_[part.features, part.labels] for part in (data.train, data.test)])
    assert sorted(rows.tolist()) == sorted(values.tolist())


@pytest.mark.parametrize("text", [CLEAN, SEMICOLONS], ids=["commas", "semicolons"])
def test_a_mutated_table_is_refused_or_gives_finite_features(text, notes):
    dice, refused = random.Random(0), 0
    for _ in range(500):
        data = bytearray(text.encode())
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(len(data))
            data[at : at + dice.choice([0, 1, 1, 20])] = dice.choice(
                [b"", b"e999", *(bytes([c]) for c in b',;."\n\r\0\xff#-9 ')]
            )
        try:
            loaded = load(bytes(data))
        except (
            errors.InvalidArgumentError,
            errors.NotFoundError,
            errors.DataLossError,
            errors.OutOfRangeError,
        ):
            refused += 1
        else:
            assert np.isfinite(loaded.train.take(np.arange(len(loaded.train)))[0].numpy()).all()
    assert 100 < refused < 490


def test_the_command_learns_from_a_table(tmp_path):
    sizes = np.random.default_rng(0).normal(size=200)
    rows = [f"{n};{size * 1e4 + 1e6:.1f};{'big' if size > 0 else 'small'}\n" for n, size in enumerate(sizes)]
    path = write(tmp_path / "t.csv", ("id;size;Kind\n" + "".join(rows).replace(".", ",")).encode())
    command = [
        sys.executable,
        "-m",
        "tapewatch.cli",
        "train",
        "--data",
        path,
        "--label",
        "kind",
        "--port",
        "0",
    ]
    done = subprocess.run([*command, "--epochs", "20", "--json"], capture_output=True, text=True, timeout=120)
    assert "Warning: column 'id' is left out" in done.stderr
    assert json.loads(done.stdout)["test_accuracy"] > 0.9
