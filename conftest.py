"""Set-up that the tests and the benchmarks share."""

import hashlib
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent


def _kernel_cache():
    """A cache for each state of the kernels: Numba misses edits to helpers in other files."""
    sources = b"".join(path.read_bytes() for path in sorted((ROOT / "kernels").rglob("*.py")))
    checked = "-checked" if os.environ.get("NUMBA_BOUNDSCHECK") == "1" else ""
    return ROOT / ".cache" / "numba" / (hashlib.sha256(sources).hexdigest()[:12] + checked)


os.environ["NUMBA_CACHE_DIR"] = str(_kernel_cache())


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
