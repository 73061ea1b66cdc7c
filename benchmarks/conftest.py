"""Races against peers, and the table of results that ends a run."""

import statistics
import time
from importlib import metadata

import pytest

from benchmarks import data
from benchmarks.tools import names
from smalti.cli.generated import fish_collection

_RESULTS = pytest.StashKey[list]()
_PACKAGES = """
    smalti numba numpy scipy torch scikit-image bioimage-cpp fast-slic higra cvxpy nerfacc
    distributed pymatting connected-components-3d edt fastremap opencv-python-headless
"""


def pytest_benchmark_update_machine_info(machine_info):
    found = {one.name.lower().replace("_", "-"): one.version for one in metadata.distributions()}
    machine_info["packages"] = {name: found[name] for name in _PACKAGES.split() if name in found}


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        for item in items:
            if item.get_closest_marker("full"):
                item.add_marker(pytest.mark.skip(reason="a long run; pass --full"))


@pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, so after pytest's list of skips
def pytest_terminal_summary(terminalreporter, config):
    yield
    if lines := config.stash.get(_RESULTS, []):
        terminalreporter.section("results")
        for line in lines:
            terminalreporter.line(line)


@pytest.fixture(scope="session")
def photos(request, data_folder):
    return data.photographs(data_folder, 100 if request.config.getoption("--full") else 20)


@pytest.fixture(scope="session")
def cows(data_folder):
    folder = data_folder / "msrc/cow"
    return data.collection(folder)[0] if folder.is_dir() else fish_collection(30)[0]


@pytest.fixture
def note(request, benchmark):
    """Add a line to the table of results, and to the saved run."""

    def note(text):
        benchmark.extra_info.setdefault("notes", []).append(text)
        title = names.title(request.node.path.stem, request.node.name)
        request.config.stash.setdefault(_RESULTS, []).append(f"{title:72} {text}")

    return note


@pytest.fixture
def race(benchmark, note):
    """Time smalti and a peer in turns, so that a machine's slow spells hit both.

    Each is a function of one input, and a round takes all `inputs`. The ratio is of the medians.
    """

    def race(ours, peer, inputs, *, rounds=9, peer_rounds=None):
        peer_seconds = []

        def run(function):
            for item in inputs:
                function(item)

        def time_peer():
            if len(peer_seconds) < (peer_rounds or rounds):
                started = time.perf_counter()
                run(peer)
                peer_seconds.append(time.perf_counter() - started)

        ours(inputs[0])
        if peer_rounds is None:  # a peer that is timed only once is too slow to need warming
            peer(inputs[0])
        benchmark.pedantic(run, (ours,), setup=time_peer, rounds=rounds)
        mine, theirs = benchmark.stats["median"], statistics.median(peer_seconds)
        each, rate = 1000 / len(inputs), len(inputs) / mine
        benchmark.extra_info.update(peer_seconds=theirs, ratio=theirs / mine, inputs=len(inputs))
        times = f"{mine * each:.2f} ms against {theirs * each:.2f} ms"
        note(f"{theirs / mine:7.2f}× as fast: {times}; {rate:,.1f} calls a second")

    return race
