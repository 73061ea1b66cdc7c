"""Set-up that the tests and the benchmarks share."""

import functools
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent


# Numba's own cache, which the CUDA kernels use, does not tell code with bounds checks apart.
_CACHE = "checked" if os.environ.get("NUMBA_BOUNDSCHECK") == "1" else "plain"
os.environ["NUMBA_CACHE_DIR"] = str(ROOT / ".cache" / "numba" / _CACHE)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the benchmarks' full tier")
    parser.addoption(
        "--data",
        type=Path,
        default=ROOT.parent / "shared" / "data",
        help="the folder that holds bsds500/ and formats/",
    )


@pytest.fixture(scope="session")
def data_folder(request):
    """The data sets' folder, which need not exist."""
    return request.config.getoption("--data")


def pytest_configure(config):
    if config.getoption("numprocesses", None):
        # The workers inherit these. An idle torch or BLAS thread that spins takes a worker's core.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_ignore_collect(collection_path, config):
    """With --benchmark-only the tests are left out, not skipped one by one."""
    is_test = collection_path.is_relative_to(ROOT / "tests")
    return True if is_test and config.getoption("benchmark_only", False) else None


@functools.cache
def _why_no_gpu():
    from smalti.core.devices import check_device

    try:
        check_device("cuda")
    except (ImportError, ValueError) as error:
        return f"needs a GPU ({error})"
    return None


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
            item.add_marker(pytest.mark.skip(reason=reason))
