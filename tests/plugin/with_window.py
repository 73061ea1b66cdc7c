"""The widget in a real window, used with the mouse. `test_in_napari.py` runs this under Xvfb."""

import gc
import runpy
import sys
import threading
from pathlib import Path

import napari
import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest

import smalti
from smalti.plugin import widget as widget_module

EXAMPLE = Path(__file__).parents[2] / "examples/correct_nuclei.py"


class User:
    def __init__(self, viewer):
        self.viewer = viewer
        self.viewer.window.resize(1200, 700)
        self.dock, self.widget = self.viewer.window.add_plugin_dock_widget("smalti")
        QTest.qWaitForWindowExposed(self.dock.window())
        self.canvas = self.viewer.window._qt_viewer.canvas

    def press(self, button):
        QTest.mouseClick(button.native, Qt.MouseButton.LeftButton)
        while not self.widget.enabled:
            QTest.qWait(10)

    def on_screen(self, point):
        """Where a pixel of the chosen regions is in the canvas."""
        QTest.qWait(10)
        camera = self.viewer.scene.camera
        world = self.widget.regions.value.data_to_world(point)
        offset = (np.array(world) - camera.center[-2:]) * camera.zoom
        row, column = np.rint(offset + np.array(self.canvas.size) / 2).astype(int).tolist()
        return QPoint(column, row)

    def drag(self, start, stop, button=Qt.MouseButton.LeftButton):
        begin, end = self.on_screen(start), self.on_screen(stop)
        QTest.mousePress(self.canvas.native, button, pos=begin)
        if start != stop:
            QTest.mouseMove(self.canvas.native, end)
        QTest.mouseRelease(self.canvas.native, button, pos=end)

    def click(self, *point):
        self.drag(point, point)

    def save_screenshot(self, path):
        QTest.qWait(50)
        self.viewer.screenshot(path, canvas_only=False, flash=False)

    def color_at(self, *point):
        place = self.on_screen(point)
        return self.viewer.screenshot(flash=False)[place.y(), place.x(), :3]


@pytest.fixture(autouse=True)
def fail_on_errors_in_callbacks(monkeypatch):
    errors = []  # Qt's callbacks have no caller to raise to
    monkeypatch.setattr(sys, "excepthook", lambda *error: errors.append(error[1]))
    yield
    gc.collect()  # so that no other thread frees Qt's objects
    if errors:
        raise ExceptionGroup("in callbacks", errors)


@pytest.fixture
def user():
    """A window for each test, since VisPy can crash in one whose layers were all removed."""
    user = User(napari.Viewer())
    yield user
    user.viewer.close()


def test_labels_open_with_every_region_visible(user, tmp_path):
    labels = np.repeat([[-1, 0, 1]], 20, axis=1).repeat(20, axis=0)
    smalti.write_labels(tmp_path / "three.tif", labels, spacing=(0.5, 0.5), unit="µm")
    user.viewer.open(tmp_path / "three.tif", plugin="smalti")
    masked, first, second = (user.color_at(10, column) for column in (10, 30, 50))
    assert not masked.any() and first.any() and second.any() and (first != second).any()
    assert not user.widget.scale.enabled


def test_an_image_is_segmented_corrected_and_classified(user, tmp_path, monkeypatch):
    viewer, widget = user.viewer, user.widget
    stripes = np.repeat([[10, 90, 170, 250]], 30, axis=1).repeat(80, axis=0)
    noisy = stripes + np.random.default_rng(0).normal(0, 3, stripes.shape)
    viewer.add_image(noisy, scale=(2, 2), translate=(30, -50))
    viewer.reset_view()

    threads = []

    def hierarchy(picture):
        threads.append(threading.current_thread())
        return smalti.hierarchy(picture)

    monkeypatch.setattr(widget_module, "hierarchy", hierarchy)
    user.press(widget.segment)
    assert threads and threading.main_thread() not in threads
    regions = widget.regions.value
    assert np.array_equal(regions.extent.world, viewer.layers[0].extent.world)
    assert regions.data.max() == 4

    widget.click.value = "Merge"
    user.drag((10, 10), (30, 10))
    assert "Now click" not in widget.status.value, "panning is no click"
    user.click(40, 15)
    user.click(40, 45)
    assert np.array_equal(regions.data == regions.data[0, 0], stripes < 100)
    regions.undo()
    assert regions.data[0, 0] != regions.data[0, 45]
    regions.redo()

    widget.scale.value = 0
    assert regions.data.max() > 20
    regions.undo()  # the numbers that it would restore are void
    assert np.array_equal(regions.data == regions.data[0, 0], stripes < 100)
    widget.scale.value = 1
    assert regions.data.max() == 2

    widget.click.value = "Detach"
    user.click(40, 105)
    widget.scale.value = 0.01
    assert np.array_equal(regions.data == regions.data[0, 105], stripes == 250)
    user.click(-4, 60)
    assert "no region here" in widget.status.value

    user.press(widget.grow)
    assert "Add scribbles" in widget.status.value
    user.press(widget.add_scribbles)
    before = regions.data.copy()
    for label, column in [(2, 15), (7, 105)]:
        viewer.layers["scribbles"].selected_label = label
        user.drag((20, column), (60, column))
        user.click(10, column)
    assert np.array_equal(regions.data, before), "painting is no click"
    user.save_screenshot(tmp_path / "regions.png")
    user.press(widget.grow)
    classes = viewer.layers["classes"].data
    assert (classes[stripes == 10] == 2).all() and (classes[stripes == 250] == 7).all()


def test_objects_are_selected_by_clicks_and_a_box(user, tmp_path):
    widget, parts = user.widget, np.zeros((90, 150), int)
    parts[20:70, 15:45], parts[20:70, 60:90], parts[30:60, 110:135] = 1, 2, 3
    colors = np.uint8([(30, 30, 30), (220, 40, 40), (40, 200, 60), (70, 90, 250)])
    user.viewer.add_image(colors[parts])
    user.viewer.reset_view()
    user.press(widget.segment)

    widget.click.value = "Select"
    user.click(45, 30)
    user.click(45, 75)
    selection = user.viewer.layers["selection"].data
    assert selection[parts == 1].all() and selection[parts == 2].mean() > 0.95
    assert not selection[(parts == 0) | (parts == 3)].any()
    user.drag((45, 76), (45, 76), Qt.MouseButton.RightButton)
    assert not selection[44:47, 76:78].all()
    user.press(widget.undo_click)
    user.press(widget.undo_click)
    assert np.array_equal(selection, parts == 1)

    user.press(widget.next_object)
    widget.click.value = "Box"
    user.click(63, 107)
    assert "opposite corner" in widget.status.value
    user.click(27, 138)
    assert np.array_equal(selection, np.array([0, 1, 0, 2])[parts])
    assert widget.click.value == "Select"
    user.save_screenshot(tmp_path / "selection.png")


def test_an_image_that_cannot_be_segmented_is_reported(user):
    user.viewer.add_image(np.ones((2,) * 5))
    user.press(user.widget.segment)
    assert "Not done" in user.widget.status.value and len(user.viewer.layers) == 1


def test_the_example_of_nuclei(tmp_path, monkeypatch):
    example = runpy.run_path(str(EXAMPLE))

    def correct():
        user = User(napari.current_viewer())
        user.viewer.reset_view()
        user.widget.click.value = "Merge"
        for lobe in example["LOBES"]:
            user.click(*lobe)
        user.widget.click.value = "Detach"
        user.click(*example["SMALL_PAIR"][0])
        user.click(*example["OTHERS"][0])
        assert "no neck" in user.widget.status.value
        user.save_screenshot(tmp_path / "corrected.png")
        user.viewer.close()

    monkeypatch.setattr(napari, "run", correct)
    found, corrected = example["main"](tmp_path)
    small, usual = np.pi * 4**2, np.pi * 7.5**2
    assert found == pytest.approx([2 * small, *[usual] * 7], rel=0.2)
    assert corrected == pytest.approx([small, small, *[usual] * 5, 2 * usual], rel=0.2)
    assert sum(corrected) == sum(found)
