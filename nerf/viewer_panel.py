"""The viewer's crop box and its export button."""

import itertools
import threading
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .models.field import Field
from .project.exporting import export_model

_REACH, _STEP = 0.5, 0.01  # of the subject's box: how far a side may move out, and by what steps
_AXES = "Left, right", "Bottom, top", "Back, front"
_FORMATS = ".glb", ".obj", ".stl", ".ply"
_COLOR = 255, 170, 0
# Each of the box's edges, as which corner, low or high, gives each coordinate of its two ends.
_EDGES = np.array(
    [
        pair
        for pair in itertools.combinations(itertools.product((0, 1), repeat=3), 2)
        if np.count_nonzero(np.subtract(*pair)) == 1
    ]
)


class ExportPanel:
    """A box that is dragged by two corners or by sliders, and a button that exports what it holds.

    A browser names no path: the model is written beside the field's file, as `model` and a suffix.
    """

    def __init__(self, server: Any, box: np.ndarray, field: Field, path: Path, workers: int):
        self._box, self._export = box, partial(export_model, field, path, workers=workers)
        self._path, self._is_asked = path, threading.Event()
        self._crop = np.array([[0.0] * 3, [1.0] * 3])
        gui, scene = server.gui, server.scene
        self._is_cropping = gui.add_checkbox("Crop", False)
        self._sliders = [
            gui.add_multi_slider(label, -_REACH, 1 + _REACH, _STEP, (0.0, 1.0), visible=False)
            for label in _AXES
        ]
        self._format = gui.add_dropdown("Format", _FORMATS)
        self._is_closed = gui.add_checkbox("Closed", False, hint="A solid to print, as .stl is")
        self._length = gui.add_number("Length (mm)", 0.0, min=0, hint="0 keeps the scene's units")
        self._button = gui.add_button("Export")
        self._status = gui.add_text("Status", "", multiline=True, disabled=True, visible=False)
        self._outline = scene.add_line_segments(
            "/box", box[_EDGES, (0, 1, 2)], _COLOR, thickness=0.005, visible=False
        )
        self._handles = [
            scene.add_transform_controls(
                name, 0.25, disable_rotations=True, depth_test=False, position=corner, visible=False
            )
            for name, corner in zip(("/low", "/high"), box, strict=True)
        ]
        self._is_cropping.on_update(self._toggled)
        self._button.on_click(lambda _: self._is_asked.set())
        for slider in self._sliders:
            slider.on_update(self._slid)
        for handle in self._handles:
            handle.on_update(self._dragged)

    @property
    def corners(self) -> np.ndarray | None:
        """The (2, 3) box in the viewer's coordinates, while it is shown."""
        corners = self._box[0] + self._crop * np.ptp(self._box, axis=0)
        return corners if self._is_cropping.value else None

    # viser runs coroutines in order, and plain functions on several threads.
    async def _toggled(self, _: object) -> None:
        for part in (self._outline, *self._handles, *self._sliders):
            part.visible = self._is_cropping.value

    async def _slid(self, event: Any) -> None:
        if event.client is not None:  # and not `_dragged`
            self._set_crop(np.transpose([slider.value for slider in self._sliders]))
            for handle, fractions in zip(self._handles, self._crop, strict=True):
                handle.position = self._box[0] + fractions * np.ptp(self._box, axis=0)

    async def _dragged(self, _: object) -> None:
        corners = np.array([handle.position for handle in self._handles])
        self._set_crop((corners - self._box[0]) / np.ptp(self._box, axis=0))
        for slider, ends in zip(self._sliders, self._crop.T.tolist(), strict=True):
            slider.value = tuple(ends)

    def _set_crop(self, crop: np.ndarray) -> None:
        self._crop = np.sort(crop, axis=0).clip(-_REACH, 1 + _REACH).round(2)
        if (corners := self.corners) is not None:
            self._outline.points = corners[_EDGES, (0, 1, 2)]

    def _report(self, stage: str, done: int, total: int) -> None:
        self._status.value = f"{stage}: {done} of {total}"

    def export_if_asked(self) -> None:
        """Export, if the button was pressed, and show the result or the error."""
        if not self._is_asked.is_set():
            return
        suffix = self._format.value if self._format.value in _FORMATS else _FORMATS[0]
        crop = self._crop.ravel().tolist() if self._is_cropping.value else None
        self._button.disabled = self._status.visible = True
        self._status.value = "Reading the photographs"
        with warnings.catch_warnings(record=True) as caught:
            try:
                summary = self._export(
                    self._path.with_name(f"model{suffix}"),
                    crop=crop,
                    closed=self._is_closed.value or None,
                    length=self._length.value or None,
                    progress=self._report,
                )
            except (OSError, ValueError, ImportError) as error:
                summary = f"Not exported: {error}."
        lines = [summary, *(f"Note: {warning.message}." for warning in caught)]
        if crop:
            lines.append(f"The box is --crop {' '.join(f'{side:g}' for side in crop)}")
        self._status.value, self._button.disabled = "\n".join(lines), False
        self._is_asked.clear()
