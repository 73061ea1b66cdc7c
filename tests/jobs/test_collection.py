"""The collection runner: its inputs, outputs, workers and memory."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import smalti
from smalti.core.threads import default_workers
from smalti.files.write.encoding import encode_labels
from smalti.jobs import scheduler
from smalti.jobs.inputs import Item
from smalti.jobs.worker_pool import open_pool
from tests.folders import contents, make_folder, manifest, save


def assert_same_graph(one, other):
    for name, rows in vars(one).items():
        np.testing.assert_array_equal(rows, getattr(other, name), strict=True)


def test_files_give_labels_graphs_and_a_manifest(tmp_path, photo):
    paths, out = make_folder(photo, tmp_path / "in", 5), tmp_path / "out"
    paths[1].write_bytes(paths[1].read_bytes()[:2000])
    os.mkfifo(tmp_path / "in/pipe.jpg")
    events = []
    report = smalti.process_collection(
        tmp_path / "in", out, graphs=True, n_regions=6, progress=events.append
    )
    assert (report.written, report.reused) == (4, 0)
    assert set(report.errors) == {"001.jpg", "pipe.jpg"}
    assert {event.error for event in events} == {None, *report.errors.values()}
    assert events[-1][1:3] == (6, 6)
    lines = {line["input"]: line for line in manifest(out)}
    assert len(lines) == 6 and "truncated" in lines[str(paths[1])]["error"]
    for path in [paths[0], *paths[2:]]:
        labels_file, graph_file = (out / name for name in lines[str(path)]["outputs"])
        pixels = smalti.read_image(path).pixels
        labels = smalti.segment(pixels, n_regions=6)
        np.testing.assert_array_equal(smalti.read_labels(labels_file), labels, strict=True)
        assert_same_graph(smalti.read_graph(graph_file), smalti.region_graph(labels, pixels))
        assert np.load(graph_file, allow_pickle=False)["area"].sum() == labels.size


@pytest.mark.parametrize("shape", [(1, 1), (7, 300), (2100, 2100), (3, 4, 5)])
def test_every_reader_takes_the_label_files(tmp_path, shape):
    labels, path = np.arange(np.prod(shape), dtype=np.int32).reshape(shape) // 9 - 1, tmp_path / "a"
    path.write_bytes(encode_labels(labels, (), "stamp"))
    for read in (smalti.read_labels, tifffile.imread):
        np.testing.assert_array_equal(read(path), labels, strict=True)
    with Image.open(path) as image:
        np.testing.assert_array_equal(image, labels.reshape(-1, *shape[-2:])[0])


def test_a_missing_file_in_a_list_fails_alone(tmp_path, photo):
    paths = make_folder(photo, tmp_path / "in", 2)
    report = smalti.process_collection([*paths, tmp_path / "in/gone.jpg"], tmp_path / "out")
    assert report.written == 2 and list(report.errors) == ["gone.jpg"]


def test_arrays_of_every_kind(tmp_path, photo):
    inside = np.ones(photo.shape[:2], bool)
    inside[:30] = False
    images = {
        "gray": photo[..., 0],
        "deep/tensor": torch.tensor(photo),
        "picture": smalti.Picture(photo, inside),
        "masked": np.ma.masked_array(photo, ~inside[..., None].repeat(3, 2)),
        "nan": np.full((4, 4), np.nan),
        "text": "photo",
    }
    report = smalti.process_collection(images, tmp_path, job="superpixels", n_segments=50)
    assert set(report.errors) == {"nan", "text"}
    for name, mask in [("deep/tensor", None), ("picture", inside), ("masked", inside)]:
        labels = smalti.read_labels(tmp_path / f"{name}.superpixels.tif")
        np.testing.assert_array_equal(labels, smalti.slic(photo, 50, mask=mask))
    images["gray"] = photo[..., 1]
    report = smalti.process_collection(images, tmp_path, job="superpixels", n_segments=50)
    assert (set(report.errors), report.reused) == ({"gray", "nan", "text"}, 3)


def test_a_dict_s_keys_need_not_be_strings(tmp_path):
    smalti.process_collection({7: np.eye(9), Path("a/b"): np.eye(9)}, tmp_path, job="superpixels")
    assert set(contents(tmp_path)) == {"7.superpixels.tif", "a/b.superpixels.tif", "manifest.jsonl"}


@pytest.mark.parametrize("as_picture", [False, True])
def test_an_iterator_may_reuse_its_buffer(tmp_path, photo, as_picture):
    def frames():
        buffer = np.empty((3, 40, 40), np.uint8)
        for number in range(30):
            buffer[:] = np.moveaxis(photo[5 * number :][:40, :40], 2, 0)
            yield smalti.Picture(np.moveaxis(buffer, 0, 2)) if as_picture else buffer

    smalti.process_collection(frames(), tmp_path, job="superpixels", channel_axis=0, n_segments=9)
    for number in range(30):
        np.testing.assert_array_equal(
            smalti.read_labels(tmp_path / f"{number:06}.superpixels.tif"),
            smalti.slic(photo[5 * number :][:40, :40], 9),
        )


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "empty"),
        (np.zeros((9, 9, 3)), {}, "single one"),
        ([np.eye(9)], {"job": "blur"}, "job"),
        ([np.eye(9)], {"n_segment": 3}, "no option n_segment"),
        ([np.eye(9)], {"job": "cosegment", "scale": 1}, "no option scale"),
        ([np.eye(9)], {"compactness": -1}, "compactness"),
        ([np.eye(9)], {"executor": "tcp://"}, "executor"),
        ([np.eye(9)], {"max_bytes": 0}, "max_bytes"),
        ([np.eye(9)], {"device": "tpu"}, "device"),
        ([np.eye(9)], {"job": "cosegment", "graphs": True}, "graphs"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, images, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        smalti.process_collection(images, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("names", [["../a"], ["/a"], [".smalti/a"], [""], ["a", "a"]])
def test_names_stay_inside_the_folder_and_apart(tmp_path, names):
    with pytest.raises(ValueError, match="name"):
        smalti.process_collection([(name, np.eye(9)) for name in names], tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_any_executor_gives_the_same_bytes(tmp_path, photo):
    make_folder(photo, tmp_path / "in", 12)
    (tmp_path / "in/bad.png").write_bytes(b"no picture")
    smalti.process_collection(tmp_path / "in", tmp_path / "one", graphs=True, workers=1)
    forks = ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
    for number, executor in enumerate([ThreadPoolExecutor(3), forks]):
        with executor:
            out = tmp_path / str(number)
            smalti.process_collection(tmp_path / "in", out, graphs=True, executor=executor)
            assert executor.submit(abs, -1).result() == 1
        assert contents(out) == contents(tmp_path / "one")


def test_large_files_wait_for_room_and_get_the_threads(tmp_path, photo, monkeypatch):
    for number in range(40):
        is_large = number % 8 == 3
        save(photo if is_large else photo[:20, :20], tmp_path / f"in/{number:02}.png")
    running, seen, lock = [], [], threading.Lock()

    def watched_slic(backend, image, options):
        pixels, workers = image.pixels[0], backend.workers
        with lock:
            running.append(len(pixels))
            seen.append((len(pixels), list(running), workers, default_workers()))
        time.sleep(0.01)
        with lock:
            running.remove(len(pixels))
        return backend.no_labels(image.raster, 1)

    monkeypatch.setattr("smalti.graphseg.segmentation.find_superpixels", watched_slic)
    report = smalti.process_collection(
        tmp_path / "in", tmp_path / "out", job="superpixels", workers=4, max_bytes=2_000_000
    )
    assert report.written == 40
    assert [row[1:3] for row in seen if 300 in row[1]] == [([300], 4)] * 5
    assert max(len(row[1]) for row in seen) > 1
    assert {row[3] for row in seen} == {1}


def test_an_iterator_is_drawn_only_as_there_is_room():
    alive, most = weakref.WeakValueDictionary(), 0

    class Nothing(scheduler.Task):
        def load(self, item, allowance):
            return None

    def items():
        nonlocal most
        for number in range(3000):
            alive[number] = array = np.empty(1000, np.uint8)
            most = max(most, len(alive))
            yield Item(str(number), None, array, nbytes=1000, working_bytes=10_000)

    with open_pool(None, 2, 160_000) as pool:
        assert sum(map(len, scheduler.run(Nothing(), items(), pool))) == 3000
    assert most < 160 / 2


def test_a_batch_is_retried_singly_to_find_its_bad_image():
    sizes = []

    class Halve(scheduler.Task):
        batch = 4

        def load(self, item, allowance):
            return scheduler.Pending(1, item.extra)

        def finish(self, states, threads):
            sizes.append(len(states))
            return [12 // state for state in states]

    with open_pool(None, 1, None) as pool:
        chunks = scheduler.run(Halve(), (Item(f"n{n}", extra=n) for n in range(8)), pool)
        outcomes = [outcome for chunk in chunks for _, outcome in chunk]
    assert sorted(o for o in outcomes if isinstance(o, int)) == [1, 2, 2, 3, 4, 6, 12]
    assert [o.kind for o in outcomes if isinstance(o, scheduler.Failure)] == [ZeroDivisionError]
    assert sizes == [4, 1, 1, 1, 1, 4]


def test_ctrl_c_stops_the_threads(tmp_path, photo):
    before, main = set(threading.enumerate()), threading.main_thread().ident
    smalti.slic(photo)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt_soon(_):
        threading.Timer(0.3, signal.pthread_kill, (main, signal.SIGINT)).start()

    try:
        with pytest.raises(KeyboardInterrupt):
            smalti.process_collection(
                [photo] * 2, tmp_path, job="superpixels", smoothing=10**9, progress=interrupt_soon
            )
    finally:
        signal.signal(signal.SIGINT, handler)
    threads = [t for t in set(threading.enumerate()) - before if "collection" in t.name]
    for thread in threads:
        thread.join(120)
    assert not any(thread.is_alive() for thread in threads)
    assert smalti.process_collection([photo] * 2, tmp_path, job="superpixels").written == 2


def test_arrays_need_no_codecs():
    program = """if True:
        import sys
        sys.modules["imagecodecs"] = None
        import numpy, smalti
        smalti.cosegment([numpy.eye(9)] * 2, features="classic").masks[0]
        smalti.process_batch
    """
    subprocess.run([sys.executable, "-c", program], check=True)
