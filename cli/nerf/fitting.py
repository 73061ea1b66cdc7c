"""Shows the progress of `smalti nerf fit`."""

import contextlib
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.progress import Progress as Bars

from smalti import nerf

from ...core.text import counted
from ...nerf.evaluation import mean_score, psnr
from ...nerf.project.folder import CHECKPOINT, FIELD
from ..console import errors, plain_warnings, say, stage_bars

_VALIDATION_VIEWS = 3
_WORK_PER_EVALUATION = 15


def _mean_psnr(field: nerf.Field, views: Sequence[nerf.View], workers: int | None) -> float:
    return mean_score(
        psnr(field.render(view.camera, workers=workers), view.image, view.mask) for view in views
    )


class _ProgressReporter:
    """Moves the bar, and scores a few held-out views as often as is cheap."""

    def __init__(self, stack: contextlib.ExitStack, workers: int | None) -> None:
        self._stack = stack
        self._workers = workers
        self._bars = Bars(console=errors, transient=True)
        self._task = self._bars.add_task("Fitting", total=1)
        self._next_evaluation = self._next_line = 0.0
        self.last: nerf.Progress | None = None

    def __call__(self, progress: nerf.Progress, scene: nerf.Scene) -> None:
        is_first = self.last is None
        self.last = progress
        if is_first:
            self._stack.close()  # the bars of the earlier stages
            self._stack.enter_context(self._bars)
            if progress.steps > 1:
                say(f"Resuming after {counted(progress.steps - 1, 'step')}.")
        self._bars.update(self._task, completed=progress.share)
        if not scene.test or progress.seconds < self._next_evaluation:
            return
        started = time.perf_counter()
        views = scene.test[:: math.ceil(len(scene.test) / _VALIDATION_VIEWS)]
        score = _mean_psnr(progress.field, views, self._workers)
        cost = 0 if is_first else time.perf_counter() - started  # the first look compiles
        self._next_evaluation = progress.seconds + max(0.5, _WORK_PER_EVALUATION * cost)
        text = f"Step {progress.steps:,}, held-out PSNR {score:.1f} dB"
        self._bars.update(self._task, description=text)
        if not errors.is_terminal and progress.share >= self._next_line:  # a log shows no bar
            self._next_line = progress.share + 0.1
            say(text)


@plain_warnings()
def run(source: Path, folder: Path, workers: int | None, **options: Any) -> None:
    """Run `smalti nerf fit`; `options` go to `nerf.fit_project`."""
    with contextlib.ExitStack() as stack:
        show = stack.enter_context(stage_bars())
        watch = _ProgressReporter(stack, workers)
        project = nerf.fit_project(
            source,
            folder,
            workers=workers,
            progress=lambda step: show(step.stage, step.done, step.total),
            callback=watch,
            **options,
        )
    if watch.last:
        say(f"Fitted {counted(watch.last.steps, 'step')} in {watch.last.seconds:.1f} s.")
    else:
        say("This fit has spent its budget; give more --seconds or --steps to go on.")
    if project.scene.test:
        say(f"Held-out PSNR: {_mean_psnr(project.field, project.scene.test, workers):.2f} dB.")
    say(f"The field is in {folder / FIELD}. See it with: smalti nerf render {folder}")
    say("Or use view in place of render for a browser, or export for a mesh.")
    if (checkpoint := folder / CHECKPOINT).is_file():
        megabytes = math.ceil(checkpoint.stat().st_size / 1e6)
        say(f"{checkpoint} ({megabytes:,} MB) is needed only to go on fitting; you may delete it.")
