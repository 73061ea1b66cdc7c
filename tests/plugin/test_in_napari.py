"""Runs the tests that import napari, each file in a process of its own.

napari starts Qt and Numba's threading layer, which must not outlive them in a shared process.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def run_tests(name, folder, *wrapper):
    own = {"NAPARI_CONFIG": str(folder / "settings.yaml"), "XDG_CACHE_HOME": str(folder)}
    command = [*wrapper, sys.executable, "-m", "pytest", "-q", "--basetemp", folder / "work"]
    done = subprocess.run(
        [*command, Path(__file__).with_name(name)],
        env=os.environ | own | ({"QT_QPA_PLATFORM": "xcb"} if wrapper else {}),
        capture_output=True,
        text=True,
        timeout=900,  # the kernels may have to compile
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_reader_and_the_writer(tmp_path):
    run_tests("with_viewer.py", tmp_path)


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_the_widget_in_a_window(tmp_path):
    run_tests("with_window.py", tmp_path, "xvfb-run", "--auto-servernum")
