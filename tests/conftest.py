"""Fixtures that the tests share, and which tests count as the kernels'."""

import importlib
import re
import signal

import pytest
import skimage.data
from hypothesis import HealthCheck, settings

from smalti.kernels.runtime import pool, team
from tests.gpu import runners

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

_RUNS_KERNELS = re.compile(
    r"tests/(kernels/|graphseg/|gpu/|nerf/(.*/)?test_(training|fit|cameras))"
)
# These spend their time in torch, or in another process, or on a data set's scores.
_RUNS_MOSTLY_ELSEWHERE = re.compile(
    r"dinov2|test_backbone|example|gpu/test_devices"
    r"|nerf/.*(\[tiny|network|torch\]|real_scenes)"
)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if _RUNS_KERNELS.match(item.nodeid) and not _RUNS_MOSTLY_ELSEWHERE.search(item.nodeid):
            item.add_marker(pytest.mark.kernels)


@pytest.fixture(scope="session")
def photo():
    image = skimage.data.astronaut()[:300, 80:400].copy()
    image.flags.writeable = False
    return image


@pytest.fixture
def ctrl_c():
    """A background job ignores Ctrl-C, and so would the processes that it starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    """Let a team be as large as `workers`, so that a small machine tests large teams too."""
    monkeypatch.setattr(team, "usable_cores", lambda: 64)


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Cut even the smallest job into many pieces, as happens to a large one."""
    monkeypatch.setattr(pool, "_MIN_SHARED_WORK", 10)
    monkeypatch.setattr(pool, "_MAX_WORK_PER_CALL", 100)


@pytest.fixture(scope="session")
def data_set(data_folder):
    def find(name):
        if not (data_folder / name).is_dir():
            pytest.skip(f"needs the data set {name}; point --data at it")
        return data_folder / name

    return find


def _cupy_on(machine):
    if machine == "gpu":
        yield importlib.import_module("cupy")
    else:
        run = runners.simulate if machine == "simulator" else runners.run_serially
        with runners.without_a_gpu(run) as stand_in:
            yield stand_in


_GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.fixture(params=["serial", _GPU])
def cupy(request):
    """CuPy on a GPU; or its stand-in, with the CUDA kernels compiled for the CPU."""
    yield from _cupy_on(request.param)


@pytest.fixture(params=["simulator", "serial", _GPU])
def any_cupy(request):
    """The same, and with the kernels in Numba's simulator too. For small inputs."""
    yield from _cupy_on(request.param)
