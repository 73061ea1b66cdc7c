"""Fills the kernel cache, by running each common job on a small input."""

import atexit
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import as_completed
from functools import partial
from typing import Any

from ..core.threads import check_workers
from .console import progress_bars, say
from .executors import local_processes

_DTYPES = "u1", "u2", "f4"
_MAX_AHEAD = 3
_AHEAD = """
import gc
gc.disable()
from smalti.graphseg.backends.cpu.warm_up import late_stages
for stage in late_stages({}, {})[{}::{}]:
    stage()
"""


def _label(dtype: str) -> None:
    import numpy as np

    import smalti

    rng = np.random.default_rng(0)
    # A small picture takes the one-call kernels, and a large one those that threads share.
    for side in (64, 2048):
        coarse = rng.integers(0, 200, (side // 8, side // 8, 3)).astype(dtype)
        image = coarse.repeat(8, axis=0).repeat(8, axis=1)
        for weight in ("contrast", "ward"):
            labels = smalti.segment(image, weight=weight, n_segments=100, min_size=20, workers=2)
        smalti.region_table(labels, image)
        smalti.region_graph(labels, image, spacing=(1, 2))
    smalti.segment(image, weight="contrast", n_segments=5000, workers=2)  # on a team of threads
    smalti.segment(image, weight="ward", n_segments=5000, workers=2)
    smalti.slic(image[..., 0], workers=2)
    smalti.slic(image[:64, :64], mask=image[:64, :64, 0] > 50)


def _count(dtype: str) -> None:
    import numpy as np

    import smalti

    y, x = np.mgrid[:64, :64]
    spots = (np.cos(y / 4) * np.cos(x / 4)).clip(0)
    image = (spots if dtype == "f4" else spots * np.iinfo(dtype).max).astype(dtype)
    smalti.region_table(smalti.segment_objects(image, 10), image)
    smalti.segment(boundary=image)


def _cosegment() -> None:
    import smalti

    from .generated import fish_collection

    pictures, masks = fish_collection(3)
    pictures[0][~masks[0]] = 255  # a plain backdrop has kernels of its own
    list(smalti.cosegment(pictures, features="classic").cutouts)


def _fit() -> None:
    from smalti import nerf

    scene = nerf.generated_scene(size=16)
    nerf.fit(scene, steps=100).render(scene.train[0].camera)


def _in_turn(*jobs: Callable[[], None]) -> None:
    for job in jobs:
        job()


def compile_ahead(merges: bool, is_ward: bool, workers: int | None) -> None:
    """Compile a job's late stages on other cores, while the job itself compiles its first ones.

    The processes end with the command. They are silent: the job would meet any error itself.
    """
    count = min(check_workers(workers) - 1, _MAX_AHEAD if merges else 1)
    for first in range(count):
        program = _AHEAD.format(merges, is_ward, first, count)
        streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen([sys.executable, "-P", "-c", program], **streams)
        atexit.register(process.wait)
        atexit.register(process.kill)


def run() -> None:
    started = time.perf_counter()
    labeling = [partial(_label, dtype) for dtype in _DTYPES]
    counting = [partial(_count, dtype) for dtype in _DTYPES]
    jobs = [partial(_in_turn, *labeling, _cosegment), partial(_in_turn, _fit, *counting)]
    with local_processes(min(check_workers(None), len(jobs))) as pool, progress_bars() as bars:
        futures = [pool.submit(job) for job in jobs]
        for future in bars.track(as_completed(futures), len(jobs), description="Compiling"):
            future.result()
    say(f"Compiled and cached the kernels in {time.perf_counter() - started:.0f} s.")
