"""The widget: it connects napari's layers and clicks to `scales`, `editing` and `selection`."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

import napari
import numpy as np
from magicgui.widgets import (
    Container,
    FloatSlider,
    Label,
    PushButton,
    RadioButtons,
    create_widget,
)
from napari.layers import Image, Labels, Layer
from napari.qt.threading import create_worker
from qtpy.QtWidgets import QSizePolicy

from ..files.picture import spatial_axes
from ..graphseg.cuts import DEFAULT_SCALE
from ..graphseg.segmentation import hierarchy
from .editing import Point, part_to_detach, region_at, unused_label
from .layers import ORIGIN, Origin, State, label_origin, picture_of, placement_over
from .scales import CorrectedHierarchy, show_cut
from .selection import Selection

_MAX_CLICK_MOVE = 4  # in screen pixels; a longer one pans the view
_HINTS = {
    "Nothing": "",
    "Merge": "Click a region, and then one to merge into it.",
    "Detach": "Click the part to take out of its region.",
    "Select": "Click on the object. Right-click on what is not part of it.",
    "Box": "Click two opposite corners of a box around the object.",
}


@dataclass
class _Segmentation:
    """What belongs to a layer of regions that the widget made."""

    cuts: CorrectedHierarchy
    scale: float = DEFAULT_SCALE
    scribbles: Labels | None = None
    classes: Labels | None = None
    objects: Labels | None = None
    selection: Selection | None = None  # of the object in hand


def _state(layer: Layer) -> State:
    return layer.as_layer_data_tuple()[1]


def _segment(data: Any, state: State, path: str | None) -> tuple[CorrectedHierarchy, Origin]:
    picture = picture_of(data, state, path)
    return CorrectedHierarchy(hierarchy(picture)), Origin.of(picture)


class SegmentWidget(Container):
    """Segments an image layer, and corrects a labels layer."""

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self._viewer = viewer
        self._segmentations: dict[UUID, _Segmentation] = {}  # by their layers' ids
        self._first_click: Point | None = None

        self.image = create_widget(annotation=Image, label="Image")
        self.segment = PushButton(text="Segment")
        self.regions = create_widget(annotation=Labels, label="Regions")
        self.scale = FloatSlider(value=DEFAULT_SCALE, min=0, max=1, step=0.001, label="Scale")
        self.click = RadioButtons(choices=list(_HINTS), value="Nothing", label="Click")
        self.undo_click = PushButton(text="Undo click")
        self.next_object = PushButton(text="Next object")
        self.add_scribbles = PushButton(text="Add scribbles")
        self.grow = PushButton(text="Grow scribbles into classes")
        self.status = Label()
        self.status.native.setWordWrap(True)
        self.status.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.extend([self.image, self.segment, self.regions, self.scale, self.click])
        self.extend([self.undo_click, self.next_object, self.add_scribbles, self.grow])
        self.native.layout().addWidget(self.status.native)  # at full width, with no caption
        self.native.layout().addStretch()

        self.segment.clicked.connect(self._start_segmenting)
        self.regions.changed.connect(self._choose_regions)
        self.scale.changed.connect(self._move_scale)
        self.click.changed.connect(self._choose_click)
        self.undo_click.clicked.connect(self._undo_click)
        self.next_object.clicked.connect(self._next_object)
        self.add_scribbles.clicked.connect(self._add_scribbles)
        self.grow.clicked.connect(self._start_growing)
        viewer.layers.events.removed.connect(self._forget)
        viewer.mouse_drag_callbacks.append(self._on_press)
        self.native.destroyed.connect(partial(viewer.mouse_drag_callbacks.remove, self._on_press))
        self._choose_regions()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """Show a refusal under the buttons."""
        self.status.value = ""
        try:
            yield
        except ValueError as error:
            self._report(error)

    def _report(self, error: Exception) -> None:
        self.status.value = f"Not done: {error}."

    def _run(self, work: Callable[[], Any], on_result: Callable[[Any], None]) -> None:
        """Do the work off the main thread, with the widget disabled meanwhile."""

        def finish(result: Any) -> None:
            self.status.value = ""
            on_result(result)

        self.enabled = False
        self.status.value = "Working…"
        enable = partial(setattr, self, "enabled", True)
        create_worker(
            work, _connect={"returned": finish, "errored": self._report, "finished": enable}
        )

    def _choose_regions(self) -> None:
        segmentation = self.regions.value and self._segmentations.get(self.regions.value.unique_id)
        for control in self.scale, self.undo_click, self.next_object, self.add_scribbles, self.grow:
            control.enabled = segmentation is not None
        if segmentation is not None:
            self.scale.value = segmentation.scale
        self._first_click = None

    def _forget(self, event: Any) -> None:
        self._segmentations.pop(event.value.unique_id, None)

    def _add_labels(self, labels: np.ndarray, name: str, over: State) -> Labels:
        keywords = placement_over(over, labels.ndim)
        return self._viewer.add_labels(labels, name=name, metadata=over["metadata"], **keywords)

    def _start_segmenting(self) -> None:
        if (image := self.image.value) is None:
            self.status.value = "Open an image first."
            return
        state = _state(image)

        def show(result: tuple[CorrectedHierarchy, Origin]) -> None:
            cuts, origin = result
            over = state | {"metadata": {ORIGIN: origin}}
            layer = self._add_labels(cuts.cut(DEFAULT_SCALE), f"{image.name} regions", over)
            self._segmentations[layer.unique_id] = _Segmentation(cuts)
            self.reset_choices()
            self.regions.value = layer
            self._choose_regions()

        self._run(partial(_segment, image.data, state, image.source.path), show)

    def _move_scale(self, scale: float) -> None:
        layer = self.regions.value
        segmentation = self._segmentations[layer.unique_id]
        if scale != segmentation.scale:
            with self._reporting():
                show_cut(layer, segmentation.cuts, scale)
                segmentation.scale = scale
            self._first_click = None

    def _choose_click(self) -> None:
        self._first_click = None
        self.status.value = _HINTS[self.click.value]
        if self.regions.value is not None and self.click.value != "Nothing":
            self._viewer.layers.selection.active = self.regions.value
            self.regions.value.mode = "pan_zoom"
            self.regions.value.visible = self.click.value in ("Merge", "Detach")

    def _on_press(self, viewer: napari.Viewer, event: Any) -> Iterator[None]:
        """napari resumes this at each move of the mouse, and at its release."""
        active = viewer.layers.selection.active
        is_painting = active is not None and active.mode != "pan_zoom"
        is_wanted = event.button == 1 or (event.button == 2 and self.click.value == "Select")
        if self.click.value == "Nothing" or not is_wanted or is_painting or not self.visible:
            return
        start, position, button = np.array(event.pos), event.position, event.button
        yield
        while event.type == "mouse_move":
            yield
        if np.abs(event.pos - start).max() <= _MAX_CLICK_MOVE:
            with self._reporting():
                self._on_click(self.regions.value, position, button)

    def _on_click(self, layer: Labels | None, position: tuple[float, ...], button: int) -> None:
        if layer is None or not isinstance(layer.data, np.ndarray):
            raise ValueError("only labels in memory can be corrected; choose some under Regions")
        if self._viewer.dims.ndisplay == 3:
            raise ValueError("a click in the 3-D view has no depth; switch to the 2-D view")
        point = tuple(np.rint(layer.world_to_data(position)).astype(int).tolist())
        if self.click.value == "Box":
            self._select(layer, "corner", point)
        elif self.click.value == "Select":
            self._select(layer, "seed" if button == 1 else "background", point)
        else:
            self._correct(layer, point)

    def _select(self, layer: Labels, kind: str, point: Point) -> None:
        if (segmentation := self._segmentations.get(layer.unique_id)) is None:
            raise ValueError("selecting needs the image's hierarchy; press Segment first")
        if segmentation.objects is None or segmentation.objects not in self._viewer.layers:
            blank = np.zeros(layer.data.shape, np.int32)
            segmentation.objects = self._add_labels(blank, "selection", _state(layer))
            segmentation.selection = None
        objects = segmentation.objects
        if segmentation.selection is None:
            segmentation.selection = Selection(segmentation.cuts.tree, objects.data)
        segmentation.selection.click(objects.data, kind, point)
        objects.refresh()
        if kind == "corner" and segmentation.selection.has_half_a_box:
            self.status.value = "Now click the opposite corner."
        elif kind == "corner":
            self.click.value = "Select"

    def _undo_click(self) -> None:
        segmentation = self._segmentations[self.regions.value.unique_id]
        with self._reporting():
            if segmentation.selection is None or segmentation.objects is None:
                raise ValueError("no object is being selected")
            segmentation.selection.undo(segmentation.objects.data)
            segmentation.objects.refresh()

    def _next_object(self) -> None:
        self._segmentations[self.regions.value.unique_id].selection = None
        self.status.value = "Click on the next object."

    def _correct(self, layer: Labels, point: Point) -> None:
        labels = layer.data
        first_click, self._first_click = self._first_click, None
        label = region_at(labels, point)
        if self.click.value == "Detach":
            header = label_origin(labels.shape, _state(layer)).header
            spacing = header.spacing or (1,) * spatial_axes(header)
            segmentation = self._segmentations.get(layer.unique_id)
            tree = None if segmentation is None else segmentation.cuts.tree
            layer.data_setitem(part_to_detach(labels, point, spacing, tree), unused_label(labels))
        elif first_click is None:
            self._first_click = point
            self.status.value = f"Now click the region to merge into region {label}."
        else:
            layer.data_setitem(np.nonzero(labels == label), region_at(labels, first_click))

    def _add_scribbles(self) -> None:
        layer = self.regions.value
        segmentation = self._segmentations[layer.unique_id]
        if segmentation.scribbles not in list(self._viewer.layers):
            blank = np.zeros(layer.data.shape, np.int32)
            segmentation.scribbles = self._add_labels(blank, "scribbles", _state(layer))
        self._viewer.layers.selection.active = segmentation.scribbles
        self._viewer.layers.selection.active.mode = "paint"
        layer.visible = False
        self.status.value = "Paint on each class with a label of its own."

    def _start_growing(self) -> None:
        layer = self.regions.value
        segmentation = self._segmentations[layer.unique_id]
        if segmentation.scribbles is None or not segmentation.scribbles.data.any():
            self.status.value = "Add scribbles first, and paint on each class."
            return

        def show(classes: np.ndarray) -> None:
            if segmentation.classes is not None and segmentation.classes in self._viewer.layers:
                segmentation.classes.data = classes
            else:
                segmentation.classes = self._add_labels(classes, "classes", _state(layer))

        self._run(partial(segmentation.cuts.grow, segmentation.scribbles.data.copy()), show)
