"""Tables and polygons are resumed, remade and kept as the other derived results are."""

import contextlib
import os
import shutil
import sqlite3

import pandas as pd
import pyogrio
import pytest

import smalti
from smalti.files.output_directory import OutputDirectory
from tests.folders import contents, identities, save

LABELS, TABLE, POLYGONS = (f"a.png.segments.{end}" for end in ("tif", "csv", "gpkg"))
EDIT = "DELETE FROM regions WHERE label = 0"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(tmp_path, out, photo):
    save(photo[:64, :64], tmp_path / "a.png")

    def run(**options):  # the output lies in the folder that is searched
        defaults = {"table": True, "polygons": True, "n_regions": 5}
        return smalti.process_collection(tmp_path, out, **defaults | options)

    return run


def row_counts(out):
    return len(pd.read_csv(out / TABLE)), pyogrio.read_info(out / POLYGONS)["features"]


def as_in_qgis(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("SELECT count(*) FROM regions").fetchall()
    return contextlib.closing(connection)


def edit(path):
    if path.suffix == ".csv":
        pd.read_csv(path).round(2).to_csv(path, index=False, lineterminator="\r\n")
    else:
        with as_in_qgis(path) as connection:
            connection.execute(EDIT)


def test_added_resumed_remade_and_removed(run, out):
    run(table=False, polygons=False)
    labels = identities(out)[LABELS]
    assert run().written == 1 and row_counts(out) == (5, 5)
    before = identities(out)
    assert run().reused == run(table=False).reused == 1
    assert identities(out) == before and before[LABELS] == labels
    assert run(n_regions=3).written == 1 and row_counts(out) == (3, 3)
    run(table=False, polygons=False)
    assert set(identities(out)) == {LABELS} and not list(out.glob(".smalti/stamps/*"))


def test_edited_labels_get_their_own(run, out):
    run()
    smalti.write_labels(out / LABELS, smalti.read_labels(out / LABELS) // 2)
    assert run().edited and row_counts(out) == (3, 3)
    with_fewer = smalti.read_labels(out / LABELS) // 2
    smalti.write_labels(out / LABELS, with_fewer)
    assert run(table=False, polygons=False).edited and set(identities(out)) == {LABELS}


def lose(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("lost", ["manifest.jsonl", ".smalti"])
@pytest.mark.parametrize("name", [TABLE, POLYGONS])
def test_an_edit_is_kept(run, out, name, lost):
    run()
    lose(out / lost)
    assert run().reused == 1
    edit(out / name)
    before = identities(out)
    for options in ({}, {"n_regions": 3}, {"n_regions": 3, "table": False, "polygons": False}):
        assert f"kept the edited {out / name}" in run(**options).errors["a.png"]
        assert identities(out) == before
    assert run(n_regions=3, replace=True).written == 1 and row_counts(out) == (3, 3)


def test_opening_polygons_is_no_edit(run, out):
    run()
    before = contents(out)[POLYGONS]
    with as_in_qgis(out / POLYGONS) as connection:
        assert run().reused == 1
        assert "is open in another program" in run(n_regions=3).errors["a.png"]
        connection.execute("PRAGMA journal_mode = DELETE")
    assert contents(out)[POLYGONS] != before and not run().errors
    assert run(n_regions=3).written == 1 and row_counts(out) == (3, 3)


def test_an_edit_that_is_still_in_the_journal(run, out):
    run()
    with as_in_qgis(out / POLYGONS) as connection:
        connection.execute(EDIT)
        assert run(n_regions=3).edited
        assert "is open in another program" in run(replace=True).errors["a.png"]
    assert row_counts(out) == (5, 4)


@pytest.mark.parametrize("name", [TABLE, POLYGONS])
def test_a_foreign_file_is_left_alone(run, out, name):
    run()
    (out / name).unlink()
    run(table=False, polygons=False)
    (out / name).write_text("label,class\n0,forest\n")
    assert run(n_regions=3, table=False, polygons=False).written == 1
    assert "smalti did not write it" in run(replace=True).errors["a.png"]
    assert (out / name).read_text() == "label,class\n0,forest\n"


def test_a_table_that_appears_during_the_run_is_foreign(run, out, monkeypatch):
    def encode(_):
        (out / TABLE).write_text("label,class\n")
        return b"label\n"

    monkeypatch.setattr("smalti.pipelines.outputs.encode_csv", encode)
    for _ in range(2):
        assert "smalti did not write it" in run(replace=True).errors["a.png"]


@pytest.mark.parametrize(("name", "size"), [(TABLE, 0), (POLYGONS, 20), (POLYGONS, 50_000)])
def test_a_damaged_file_is_written_again(run, out, name, size):
    run()
    os.truncate(out / name, size)
    assert run().written == 1 and row_counts(out) == (5, 5)


@pytest.mark.parametrize("is_written", [False, True])
def test_a_run_that_stops_at_the_table(run, out, monkeypatch, is_written):
    run(n_regions=3)
    put = OutputDirectory.put

    def stop_at_table(directory, name, *rest):
        size = put(directory, name, *rest) if name != TABLE or is_written else 0
        if name == TABLE:
            raise KeyboardInterrupt
        return size

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OutputDirectory, "put", stop_at_table)
        run()
    assert run().written == 1 and row_counts(out) == (5, 5)
