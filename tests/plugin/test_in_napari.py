"""Runs the tests that import napari, in a process of their own.

napari starts Qt and Numba's threading layer, which must not outlive them in a shared process.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def run_tests(folder, names, wrapper=(), **settings):
    settings |= {"NAPARI_CONFIG": str(folder / "settings.yaml"), "XDG_CACHE_HOME": str(folder)}
    command = [*wrapper, sys.executable, "-m", "pytest", "-q", "--basetemp", folder / "work"]
    done = subprocess.run(
        [*command, *map(Path(__file__).with_name, names)],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=900,  # the kernels may have to compile
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_in_napari(tmp_path):
    if not shutil.which("xvfb-run"):
        run_tests(tmp_path, ["with_viewer.py"])
        pytest.skip("the reader and the writer passed, but the window's tests need Xvfb")
    names = ["with_window.py", "with_viewer.py"]
    run_tests(tmp_path, names, ["xvfb-run", "--auto-servernum"], QT_QPA_PLATFORM="xcb")
