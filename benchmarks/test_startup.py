"""The wait for a first result, in a new process and in a new environment."""

import os
import subprocess
import sys
import time
import venv
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent
SCRIPT = """
import numpy, smalti
image = numpy.load("photo.npy")
labels = smalti.slic(image)
smalti.segment(image)
smalti.slic(image[..., 0])
smalti.slic(image / 255)
smalti.slic(numpy.stack([image[:100, :100, 0]] * 30), channel_axis=None)
smalti.segment(image, weight="ward")
smalti.region_graph(labels, image)
smalti.region_table(labels, image)
"""
JOBS = {"script": ["-c", SCRIPT], "command": ["-m", "smalti", "segment", "photo.jpg"]}


@pytest.fixture
def folder(photos, tmp_path):
    np.save(tmp_path / "photo.npy", photos[0])
    Image.fromarray(photos[0]).save(tmp_path / "photo.jpg")
    return tmp_path


def settings_without(*names):
    return {name: value for name, value in os.environ.items() if name not in names}


def seconds(*words, **options):
    started = time.perf_counter()
    subprocess.run(words, check=True, capture_output=True, **options)
    return time.perf_counter() - started


@pytest.mark.parametrize("job", JOBS)
def test_new_process(benchmark, note, folder, job):
    settings, outputs = settings_without("PYTHONDONTWRITEBYTECODE"), count()

    def start():
        seconds(sys.executable, *JOBS[job], "-o", f"out{next(outputs)}", cwd=folder, env=settings)

    benchmark.pedantic(start, rounds=5, warmup_rounds=1)
    note(f"{benchmark.stats['median']:.2f} s, with the kernels cached")


@pytest.mark.full
def test_install_from_a_git_url(benchmark, note, folder):
    settings = settings_without("NUMBA_CACHE_DIR", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    venv.create(folder / "env", with_pip=True)
    run = partial(seconds, folder / "env/bin/python", cwd=folder, env=settings)
    url = ROOT.as_uri().replace("file://", "git+file://localhost")
    install = "-m", "pip", "install", "--no-cache-dir", url
    without_kernels = settings | {"SMALTI_TARGETS": "none"}
    run(*install, env=without_kernels)
    again = *install, "--force-reinstall", "--no-deps"
    plain = run(*again, env=without_kernels)
    more = benchmark.pedantic(run, again) - plain
    command, script = run(*JOBS["command"], "-o", "out"), run(*JOBS["script"])
    assert not list(folder.glob("env/**/__pycache__/*/*.bin"))
    note(f"{more:.0f} s to compile; a first command takes {command:.2f} s, a script {script:.2f} s")
