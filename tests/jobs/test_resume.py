"""Runs that are repeated, killed, short of disk, or aimed at one folder."""

import errno
import multiprocessing
import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import smalti
from smalti.coseg import tasks
from smalti.coseg.job import contact_sheets
from smalti.files import output_directory
from tests.folders import contents, identities, make_folder, manifest, save

CLASSIC = {"job": "cosegment", "features": "classic"}

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def paths(tmp_path, photo):
    return make_folder(photo, tmp_path / "in", 6)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(tmp_path, out):
    """Process `in`, and return the report and the names of the results that were written."""

    def run(source="in", **options):
        before = identities(out)
        report = smalti.process_collection(tmp_path / source, out, **options)
        return report, {name for name, _ in identities(out).items() - before.items()}

    return run


def test_only_what_changed_is_done_again(run, paths, out):
    run()
    first = contents(out)
    report, redone = run(compactness=10)
    assert (report.reused, redone) == (6, set()) and contents(out) == first

    paths[1].touch()
    # One table of the JPEG changes; its size and its time of modification do not.
    times, content = paths[2].stat(), bytearray(paths[2].read_bytes())
    content[content.index(b"\xff\xdb") + 5] *= 3
    paths[2].write_bytes(content)
    os.utime(paths[2], ns=(times.st_atime_ns, times.st_mtime_ns))
    (out / "004.jpg.segments.tif").unlink()
    os.truncate(out / "005.jpg.segments.tif", 1000)
    os.truncate(out / "sub/000.jpg.segments.tif", 0)
    names = ["002.jpg", "004.jpg", "005.jpg", "sub/000.jpg"]
    assert run()[1] == {f"{name}.segments.tif" for name in names}

    assert {name.partition(".jpg")[2] for name in run(graphs=True)[1]} == {".segments.graph.npz"}
    assert len(run(scale=0.3)[1]) == 6
    assert [len(line["outputs"]) for line in manifest(out)] == [1] * 6


def test_results_outrank_a_lost_torn_or_stale_manifest(run, paths, out):
    run(scale=0.3)
    stale = (out / "manifest.jsonl").read_bytes()
    run()
    whole = contents(out)
    for content in (whole["manifest.jsonl"][:700], stale + b"\0\0\n{", None):
        (out / "manifest.jsonl").unlink()
        if content:
            (out / "manifest.jsonl").write_bytes(content)
        assert run()[1] == set() and contents(out) == whole
    (out / "manifest.jsonl").write_bytes(stale)
    assert len(run(scale=0.3)[1]) == 6


def test_a_failure_is_tried_again_and_forgotten_with_its_file(run, paths, out):
    good = paths[1].read_bytes()
    run()
    paths[1].write_bytes(b"")
    paths[2].write_bytes(b"")
    run()
    assert sorted(bool(line["error"]) for line in manifest(out)) == [0, 0, 0, 0, 1, 1]
    paths[1].write_bytes(good)
    paths[2].unlink()
    run()
    assert [line["error"] for line in manifest(out)] == [None] * 5


def test_jobs_share_a_manifest(run, paths, out):
    run()
    run(job="superpixels")
    assert run()[1] == set() and len(manifest(out)) == 12


def test_another_input_s_result_is_kept(run, tmp_path, photo, out):
    save(photo, tmp_path / "a/1.png")
    save(photo[:99], tmp_path / "b/1.png")
    run("a")
    for _ in range(2):
        report, redone = run("b")
        assert "--replace" in report.errors["1.png"] and not redone
    assert len(run("b", replace=True)[1]) == 1 and len(manifest(out)) == 1
    shutil.move(tmp_path / "b", tmp_path / "moved")
    assert run("moved")[0].reused == 1


@pytest.mark.parametrize(
    "name", ["manifest.jsonl", "001.jpg.segments.tif", "001.jpg.segments.graph.npz"]
)
@pytest.mark.parametrize("content", [b"", b'{"smalti": 1}\n'])
def test_other_people_s_files_are_never_replaced(run, paths, out, name, content):
    out.mkdir()
    (out / name).write_bytes(content)
    try:
        (message,) = run(graphs=True, replace=True)[0].errors.values()
    except FileExistsError as error:
        message = str(error)
    assert "did not write it" in message and (out / name).read_bytes() == content


@pytest.mark.parametrize("options", [{"graphs": True}, CLASSIC], ids=["segment", "cosegment"])
def test_a_full_disk_ends_the_run_and_the_next_finishes(
    run, paths, tmp_path, out, monkeypatch, options
):
    smalti.process_collection(tmp_path / "in", tmp_path / "whole", **options)
    whole, room, put = (
        contents(tmp_path / "whole"),
        iter(range(9)),
        output_directory.OutputDirectory.put,
    )

    def put_until_full(self, name, pieces, *rest):
        def written():
            yield from pieces
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        return put(self, name, written(), *rest)

    with monkeypatch.context() as patch:
        patch.setattr(output_directory.OutputDirectory, "put", put_until_full)
        with pytest.raises(OSError, match="make room"):
            run(**options, workers=1)  # or the run could end before the last file that fits
    kept = identities(out).keys()
    assert 0 < len(kept) < len(identities(tmp_path / "whole"))
    assert not run(**options)[1] & kept and contents(out) == whole


@pytest.mark.parametrize(
    ("options", "count"), [({"graphs": True}, 120), (CLASSIC, 16)], ids=["segment", "cosegment"]
)
def test_twenty_kills(tmp_path, photo, out, options, count):
    make_folder(photo, tmp_path / "in", count)
    (tmp_path / "in/bad.jpg").write_bytes(b"no picture")
    smalti.process_collection([photo], tmp_path / "warm", **options)
    started = time.perf_counter()
    smalti.process_collection(tmp_path / "in", tmp_path / "whole", **options)
    seconds, whole = time.perf_counter() - started, contents(tmp_path / "whole")
    rng, finished, partial_states = random.Random(0), {}, set()
    for kill in range(20):
        child = multiprocessing.get_context("fork").Process(
            target=smalti.process_collection, args=(tmp_path / "in", out), kwargs=options
        )
        child.start()
        child.join(rng.random() * min(seconds, 10) * (kill + 1) / 40)
        child.kill()
        child.join()
        assert finished.items() <= identities(out).items()
        finished = identities(out)
        assert all((out / name).read_bytes() == whole[name] for name in finished)
        partial_states.add(len(list(out.rglob("*"))))
    smalti.process_collection(tmp_path / "in", out, **options)
    assert len(partial_states) > 2
    assert contents(out) == whole and not list(out.glob(".smalti/drafts-*"))


def test_a_second_run_waits_for_the_first(paths, tmp_path, out):
    first_is_in, second_waits = threading.Event(), threading.Event()

    def hold(_):
        first_is_in.set()
        assert second_waits.wait(200)

    def note(progress):
        if "Waiting" in progress.stage:
            second_waits.set()

    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(smalti.process_collection, paths, out, progress=hold)
        assert first_is_in.wait(200)
        second = smalti.process_collection(paths, out, progress=note)
    assert (first.result().written, second.reused, len(manifest(out))) == (6, 6, 6)


def test_a_worker_that_outlives_its_run_cannot_write(out):
    with output_directory.lock(out, print) as old:
        pass
    os.mkdir(old.temp_dir)  # as a kill would leave it
    with output_directory.lock(out, print), pytest.raises(FileNotFoundError):
        old.put("late.tif", [b"late"])
    assert contents(out) == {}


def test_cosegment_reuses_its_dictionary_and_records(run, paths, photo, out, monkeypatch):
    described, describe = [], tasks.Describer._describe
    monkeypatch.setattr(
        tasks.Describer, "_describe", lambda *a: described.append(a[2]) or describe(*a)
    )
    monkeypatch.setattr(contact_sheets, "TILES_PER_SHEET", 3)
    run(**CLASSIC)
    words = (out / ".smalti/dictionary.npz").read_bytes()
    assert run(**CLASSIC)[1] == set()
    assert {name[-10:] for name in run(**CLASSIC, cutout=True)[1]} == {"cutout.png"}

    save(photo, paths[1].with_name("new.png"))
    os.truncate(next(out.glob(".smalti/cache/*/*")), 500)
    assert run(**CLASSIC)[0].written == 7
    assert len(described) == 6 + 2 and (out / ".smalti/dictionary.npz").read_bytes() == words
    lines = manifest(out)
    dictionary = smalti.coseg.Dictionary.load(out / ".smalti/dictionary.npz")
    inputs = [line["input"] for line in lines]
    expected = smalti.cosegment(inputs, features="classic", dictionary=dictionary).masks
    for line, mask in zip(lines, expected, strict=True):
        np.testing.assert_array_equal(
            smalti.read_image(out / line["outputs"][0]).pixels[..., 0] > 0, mask
        )

    assert len(list(out.glob("contact-sheet*"))) == 3
    paths[1].unlink()
    run(**CLASSIC)
    assert len(list(out.glob("contact-sheet*"))) == 2


def test_the_cache_outlives_a_smaller_run_and_may_be_deleted(run, paths, out):
    run(**CLASSIC)
    records = set(out.glob(".smalti/cache/*/*"))
    run("in/sub", **CLASSIC)
    assert len(records) == 6 and set(out.glob(".smalti/cache/*/*")) == records
    run(**CLASSIC)
    shutil.rmtree(out / ".smalti/cache")
    report, redone = run(**CLASSIC)
    assert (report.reused, redone) == (6, set())


def test_cosegment_over_an_iterator_or_nothing_readable(tmp_path, photo, out):
    images = [photo, photo[::-1], np.full((5, 5), np.nan)]
    assert list(smalti.process_collection(iter(images), out, **CLASSIC).errors) == ["000002"]
    mask = smalti.read_image(out / "000001.mask.png").pixels[..., 0] > 0
    np.testing.assert_array_equal(mask, smalti.cosegment(images[:2], features="classic").masks[1])
    assert len(smalti.process_collection(images[2:], tmp_path / "none", **CLASSIC).errors) == 1
