"""Collections of variations on the photographs. Each side of a comparison has two cores at most."""

import filecmp
import random
import resource
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import smalti
from benchmarks import variations
from benchmarks.methods import METHODS
from smalti.files.write.encoding import encode_labels

# The kernel's own figure for a child's peak starts from its parent's, so the child reports: its own
# CPU seconds, and the peak of the largest among it and its workers.
COMMAND = """if True:
    import atexit, re, resource, time
    from smalti.cli.main import main
    def report():
        own = int(re.search("VmHWM:[^0-9]*([0-9]+)", open("/proc/self/status").read())[1])
        print(time.process_time(), max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
    atexit.register(report)
    main()
"""
CLASSIC = "cosegment", "--features", "classic"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # of the largest process
    serial_seconds: float  # of the CPU, in the process that hands out the work


@pytest.fixture(scope="module")
def jpegs(photos, tmp_path_factory):
    """`jpegs(n)` is a folder of n files."""
    root = tmp_path_factory.mktemp("collections")

    def jpegs(count):
        if not (root / str(count)).exists():
            variations.write_jpegs(photos, count, root / str(count))
        return root / str(count)

    yield jpegs
    shutil.rmtree(root)


@pytest.fixture
def out(tmp_path):
    yield tmp_path / "out"
    shutil.rmtree(tmp_path)


def arguments(folder, out, *words):
    return [
        sys.executable,
        "-c",
        COMMAND,
        words[0],
        folder,
        "-o",
        out,
        "--workers",
        "2",
        *words[1:],
    ]


def command(folder, out, *words):
    """A whole run of the command into an empty folder, start-up included."""
    shutil.rmtree(out, ignore_errors=True)
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(arguments(folder, out, *words), check=True, capture_output=True)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    own, peak = map(float, done.stdout.split()[-2:])
    return Cost(seconds, sum(after[:2]) - sum(before[:2]), peak / 1000, own)


def felzenszwalb_file(path, out):
    labels = METHODS["felzenszwalb"](np.asarray(Image.open(path))).astype(np.int32)
    options = {"compression": "zlib", "compressionargs": {"level": 1}}
    tifffile.imwrite(out / f"{path.name}.tif", labels, **options)


def seconds_each(function, items):
    started = time.perf_counter()
    for item in items:
        function(item)
    return (time.perf_counter() - started) / len(items)


@on_linux
@pytest.mark.full
def test_segment_10000_files(benchmark, note, jpegs, out):
    paths = sorted(jpegs(10_000).rglob("*.jpg"))
    contents, peers, bare = [path.read_bytes() for path in paths[::33]], [], []

    def decode_segment_encode(content):
        encode_labels(smalti.segment(imagecodecs.jpeg8_decode(content), workers=1), (), "")

    def time_the_others():
        decode_segment_encode(contents[0])
        bare.append(seconds_each(decode_segment_encode, contents) / 2)
        with ProcessPoolExecutor(2) as pool:
            list(pool.map(felzenszwalb_file, paths[:2], [out] * 2))
            started = time.perf_counter()
            list(pool.map(felzenszwalb_file, paths[::101], [out] * 100))
            peers.append((time.perf_counter() - started) / 100)

    command(jpegs(20), out, "segment")
    small = command(jpegs(1000), out, "segment")
    time_the_others()
    large = benchmark.pedantic(command, (jpegs(10_000), out, "segment"))
    time_the_others()
    each, peer, bound = large.seconds / len(paths), np.mean(peers), np.mean(bare)
    note(f"{peer / each:7.2f}× as fast as a pool of felzenszwalb: {1 / each:.0f} files a second")
    note(f"{bound / each:7.0%} of twice one thread's rate of decode + kernel + encode")
    note(f"{large.megabytes:.0f} MB in a process, against {small.megabytes:.0f} MB for 1,000 files")


@pytest.mark.parametrize("n_segments", [16, 64, 100])
def test_32x32_graphs_vs_fast_slic_and_higra(benchmark, race, note, photos, n_segments):
    higra = pytest.importorskip("higra", reason="Higra is missing; run make peers")
    fast_slic = pytest.importorskip("fast_slic.avx2", reason="fast-slic is missing; run make peers")
    images = np.array([variations.variation(photos, number, 32) for number in range(1000)])
    pixels = higra.get_4_adjacency_graph((32, 32))
    ones = np.ones(pixels.num_edges())

    def peer(images):
        for image in images:
            labels = fast_slic.SlicAvx2(num_components=n_segments, num_threads=1).iterate(image)
            graph = higra.make_region_adjacency_graph_from_labelisation(pixels, labels)
            higra.rag_accumulate_on_vertices(graph, higra.Accumulators.mean, image.astype("f4"))
            higra.rag_accumulate_on_edges(graph, higra.Accumulators.sum, ones)

    race(lambda x: smalti.process_batch(x, n_segments=n_segments, workers=1), peer, [images])


@pytest.fixture
def race_workers(request, benchmark, note, jpegs, out):
    """Time two ways to segment a folder, in turns."""
    count, rounds = (1000, 7) if request.config.getoption("--full") else (300, 3)

    def race_workers(ours, other):
        seconds = []

        def run(options):
            shutil.rmtree(out, ignore_errors=True)
            started = time.perf_counter()
            assert smalti.process_collection(jpegs(count), out, **options).written == count
            return time.perf_counter() - started

        jpegs(count)
        for options in (ours, other):
            smalti.process_collection(jpegs(20), out / str(len(seconds)), **options)
            shutil.rmtree(out)
        benchmark.pedantic(lambda: seconds.append((run(ours), run(other))), rounds=rounds)
        mine, theirs = map(statistics.median, zip(*seconds, strict=True))
        note(f"{theirs / mine:7.2f}× the rate: {count / mine:.0f} against {count / theirs:.0f}")

    return race_workers


def test_2_threads_vs_1(race_workers):
    race_workers({"workers": 2}, {"workers": 1})


@on_linux
def test_the_command_on_2_cores_vs_1(request, benchmark, note, jpegs, out):
    """What more files add to a plain `smalti segment`, so without its start-up.

    The workers are processes and share no GIL, so what is serial is the command's own CPU time.
    """
    count, rounds = (3000, 5) if request.config.getoption("--full") else (600, 3)
    few, many, costs = jpegs(20), jpegs(20 + count), []

    def added(workers):
        runs = (command(folder, out, "segment", "--workers", workers) for folder in (many, few))
        return np.subtract(*runs)

    command(many, out, "segment")
    benchmark.pedantic(lambda: costs.append([added("2"), added("1")]), rounds=rounds)
    two, one = map(Cost._make, np.median(costs, axis=0))
    rates = f"{count / two.seconds:.0f} against {count / one.seconds:.0f} files a second"
    note(f"{one.seconds / two.seconds:7.2f}× the rate: {rates}")
    note(f"{two.serial_seconds / two.cpu_seconds:7.1%} of the CPU time is serial")


def test_2_dask_workers_vs_2_threads(race_workers):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        race_workers({"executor": client}, {"workers": 2})


@on_linux
@pytest.mark.full
def test_cosegment_10000_files(benchmark, note, jpegs, out):
    command(jpegs(20), out, *CLASSIC)
    small = command(jpegs(1000), out, *CLASSIC)
    large = benchmark.pedantic(command, (jpegs(10_000), out, *CLASSIC))
    cache = sum(path.stat().st_size for path in (out / ".smalti").rglob("*"))
    for name, many, few in zip(Cost._fields[:3], large, small, strict=False):
        note(f"{many / few:7.2f}× the {name} of 1,000 files: {many:.0f} against {few:.0f}")
    note(f"{cache / 1e9:.1f} GB of cache")


def visible(folder):
    names = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    return sorted(str(name) for name in names if name.parts[0] != ".smalti")


@on_linux
@pytest.mark.full
@pytest.mark.parametrize(
    ("words", "count"), [(("segment", "--graphs"), 2000), (CLASSIC, 200)], ids=["segment", "coseg"]
)
def test_20_kills(benchmark, note, jpegs, out, words, count):
    start_up = min(command(jpegs(2), out / "whole", *words).seconds for _ in range(2))
    whole, rng, kills = command(jpegs(count), out / "whole", *words), random.Random(0), 0
    again = arguments(jpegs(count), out / "broken", *words)
    for _ in range(20):
        with subprocess.Popen(again, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            time.sleep(start_up * rng.uniform(0.7, 1) + whole.seconds * rng.random() / 15)
            kills += run.poll() is None
            run.kill()
    kept = len(visible(out / "broken"))
    benchmark.pedantic(subprocess.run, (again,), {"check": True, "capture_output": True})
    names = visible(out / "whole")
    assert visible(out / "broken") == names
    assert filecmp.cmpfiles(out / "whole", out / "broken", names, shallow=False)[0] == names
    note(f"{len(names)} identical files after {kills} kills; {kept} were there before the last run")
