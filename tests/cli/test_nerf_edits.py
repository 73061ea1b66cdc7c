"""No edit in a fit's folder is lost, and an edited capture is used."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from smalti import nerf
from tests.cli.test_commands import files_in, run  # noqa: F401
from tests.nerf.capture.room import photograph, save, save_walk

pycolmap = pytest.importorskip("pycolmap")
pytest.importorskip("av")
pytest.importorskip("trimesh")
pytestmark = pytest.mark.filterwarnings("always::UserWarning")

MODEL = Path("out/capture/sparse/0")
FIT = "nerf", "fit", "photos", "-o", "out", "--max-size", 40, "--steps", 5
RENDER = "nerf", "render", "out", "--frames", 3, "--opacity"
EVAL = "nerf", "eval", "out", "-o", "out/eval"
EXPORT = "nerf", "export", "out", "--resolution", 16


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    save_walk(folder / "photos", 5)
    nerf.find_cameras(folder / "photos", folder / "out/capture")
    return folder


@pytest.fixture
def fitted(run, project, tmp_path):  # noqa: F811
    """Runs commands beside `photos`, and their fit in `out`."""
    shutil.copytree(project, tmp_path, dirs_exist_ok=True)
    assert run(*FIT)[0] == 0
    return run


def assert_quiet(outcome):
    status, _, errors = outcome
    assert status == 0 and not any(errors)


def paint_on(path):
    """Edit a picture, as a program that keeps its metadata does."""
    with Image.open(path) as image:
        metadata = PngImagePlugin.PngInfo()
        for key, text in image.text.items():
            metadata.add_text(key, text)
        image.paste("red", (2, 2, 9, 9))
        image.save(path, pnginfo=metadata, compress_level=3)


def edit(path):
    """Change a file's content, and leave its marks. Returns the new bytes."""
    path = Path(path)
    if path.suffix == ".png":
        paint_on(path)
    elif path.suffix == ".tif":
        tifffile.memmap(path)[0] += 1
    elif path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"note": "mine"}))
    elif path.suffix == ".npz":
        arrays = dict(np.load(path))
        np.savez(path, **arrays | {"colour": np.array([1, 0, 1], np.float32)})
    else:
        content = bytearray(path.read_bytes())
        content[content.index(b"mdat") + 40 if path.suffix == ".mp4" else -4] ^= 1
        path.write_bytes(content)
    return path.read_bytes()


def remove_checksums():
    """Leave the files with smalti's name and no stamp, as earlier versions wrote them."""
    for path in Path("out").rglob("*.*"):
        if path.suffix == ".png" and "capture" not in path.parts:
            metadata = PngImagePlugin.PngInfo()
            metadata.add_text("Software", "smalti")
            Image.open(path).copy().save(path, pnginfo=metadata)
        elif path.suffix == ".json":
            record = json.loads(path.read_text())
            path.write_text(json.dumps({k: v for k, v in record.items() if "stamp" not in k}))
        elif path.suffix == ".npz":
            np.savez(path, **{k: v for k, v in np.load(path).items() if k != "stamp"})
        elif path.suffix == ".ply":
            path.write_bytes(re.sub(rb"comment smalti_stamp .*\n", b"", path.read_bytes()))
        elif path.suffix in (".tif", ".mp4", ".glb"):
            path.write_bytes(re.sub(rb"v2-[-0-9a-f]{58}", b" " * 61, path.read_bytes()))


def camera_span():
    return np.ptp([camera.position for camera in nerf.load_field("out/field.npz").cameras], axis=0)


def scaled_model():
    model = pycolmap.Reconstruction(MODEL)
    model.transform(pycolmap.Sim3d(3, pycolmap.Rotation3d(), np.zeros(3)))
    return model


def save_as_text_alone(model):
    for path in MODEL.iterdir():
        path.unlink()
    model.write_text(MODEL)


def save_without_frames(model):
    """As a tool does that knows only cameras, images and points."""
    stale = (MODEL / "frames.bin").read_bytes()
    model.write(MODEL)
    (MODEL / "frames.bin").write_bytes(stale)


@pytest.mark.parametrize(
    "save_model",
    [
        lambda model: model.write(MODEL),
        lambda model: model.write_text(MODEL),
        save_as_text_alone,
        save_without_frames,
    ],
    ids=["binary", "text beside binary", "text", "older tool"],
)
def test_an_edited_model_is_used(fitted, save_model):
    span, before = camera_span(), files_in(MODEL)
    shutil.copytree(MODEL, MODEL.with_name("backup"))
    save_model(scaled_model())
    edited = files_in(MODEL).items() - before.items()
    status, output, _ = fitted(*FIT)
    assert status == 0 and "Reusing the cameras" in output and "starts again" in output
    assert camera_span() == pytest.approx(3 * span, rel=1e-4)
    assert "starts again" not in fitted(*FIT)[1] and fitted(*EVAL)[0] == 0
    assert edited <= files_in(MODEL).items()


def test_an_export_to_text_changes_nothing(fitted):
    pycolmap.Reconstruction(MODEL).write_text(MODEL)
    before = files_in(MODEL)
    assert_quiet(fitted(*FIT))
    assert files_in(MODEL) == before and not list(Path("out").rglob("earlier-*"))


def test_a_slip_in_a_text_model_is_named(fitted):
    save_as_text_alone(scaled_model())
    (MODEL / "cameras.txt").write_text("1 SIMPLE_RADIAL 160 120 l50 80 60 0\n")
    before = files_in(Path("out"))
    status, _, errors = fitted(*FIT)
    assert status == 1 and "cameras.txt" in errors[0] and files_in(Path("out")) == before


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_a_model_that_is_cut_short_is_not_taken_for_an_edit(project, tmp_path, name):
    capture = shutil.copytree(project / "out/capture", tmp_path / "capture")
    path = capture / "sparse/0" / name
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match=f"{name} is cut short"):
        nerf.load_scene(capture)
    with pytest.warns(UserWarning, match="earlier-1"):
        assert len(nerf.find_cameras(project / "photos", capture).placed) == 5


def test_retouched_and_removed_pictures_are_used(fitted):
    retouched = edit("out/capture/images/IMG 1.JPG.png")
    status, output, _ = fitted(*FIT)
    assert status == 0 and "pictures are new" in output
    Path("out/capture/images/IMG 2.JPG.png").unlink()
    status, output, _ = fitted(*FIT)
    assert status == 0 and "Reusing the cameras of 4 of 5" in output and "Fitting 3 views" in output
    assert Path("out/capture/images/IMG 1.JPG.png").read_bytes() == retouched


@pytest.mark.parametrize("edited", ["nothing", "model", "picture", "picture with no checksum"])
def test_new_photographs_set_an_edited_capture_aside(fitted, edited):
    if edited == "model":
        scaled_model().write(MODEL)
    elif edited != "nothing":
        edit("out/capture/images/IMG 1.JPG.png")
    if edited.endswith("no checksum"):
        remove_checksums()
    before = files_in(Path("out/capture"))
    save(Path("photos/new.jpg"), photograph(0.6)[0])
    status, output, errors = fitted(*FIT)
    assert status == 0 and "Found the cameras of 6" in output
    if edited == "nothing":
        assert not any(errors) and not Path("out/capture/earlier-1").exists()
    else:
        assert "earlier-1" in errors[0] and files_in(Path("out/capture/earlier-1")) == before


def test_an_edited_field_and_scene_json_are_kept(fitted):
    field, source = edit("out/field.npz"), edit("out/scene.json")
    assert_quiet(fitted(*FIT))
    assert Path("out/field.npz").read_bytes() == field
    status, output, errors = fitted(*FIT[:-1], 6)
    assert status == 0 and "Resuming" in output and "earlier-1" in errors[0]
    assert Path("out/earlier-1/field.npz").read_bytes() == field
    assert Path("out/scene.json").read_bytes() == source
    Path("photos").rename("moved")
    assert fitted("nerf", "fit", "moved", *FIT[3:])[0] == 0
    assert Path("out/earlier-2/scene.json").read_bytes() == source


def test_an_edited_mask_outlasts_changes_to_the_capture(run, project, tmp_path):  # noqa: F811
    shutil.copytree(project, tmp_path, dirs_exist_ok=True)
    words = *FIT, "--object", "--features", "classic"
    assert run(*words)[0] == 0
    mask = Path("out/masks/IMG 1.JPG.png.mask.png")
    Image.fromarray(photograph(0.12)[1]).resize(Image.open(mask).size).save(mask)
    edited, sheet = mask.read_bytes(), edit("out/masks/contact-sheet.png")
    for change in (
        lambda: scaled_model().write(MODEL),
        lambda: edit("out/capture/images/IMG 1.JPG.png"),
        lambda: edit("out/capture/images/IMG 2.JPG.png"),
        lambda: save(Path("photos/new.jpg"), photograph(0.6)[0]),
        Path("photos/IMG 4.JPG").unlink,
    ):
        change()
        status, output, errors = run(*words)
        assert status == 0 and "starts again" in output, errors
        assert mask.read_bytes() == edited and sheet in files_in(Path("out")).values()


@pytest.fixture
def finished(run, tmp_path):  # noqa: F811
    """Runs commands beside a fit in `out` that has every output."""
    scene, frames = nerf.generated_scene(views=9, size=24), []
    for number, view in enumerate((*scene.train, *scene.test)):
        Image.fromarray(view.pixels).save(f"{number}.png")
        frames.append({"file_path": f"{number}", "transform_matrix": view.camera.pose.tolist()})
    Path("transforms.json").write_text(json.dumps({"fl_x": 36, "frames": frames}))
    assert run("nerf", "fit", ".", "-o", "out", "--steps", 60)[0] == 0
    for words in 2 * [RENDER, EVAL, EXPORT, (*EXPORT, "--points")]:
        assert_quiet(run(*words))
    return run


OUTPUTS = {
    "out/render/frames/00001.png": RENDER,
    "out/render/opacity/00001.png": RENDER,
    "out/render/depth/00001.tif": RENDER,
    "out/render/video.mp4": RENDER,
    "out/eval/0.png": EVAL,
    "out/model.glb": EXPORT,
    "out/points.ply": (*EXPORT, "--points"),
}


def test_an_edited_output_is_named_and_kept(finished):
    for name, words in OUTPUTS.items():
        edit(name)
        before = files_in(Path("out"))
        status, _, errors = finished(*words)
        assert status == 1 and f"{name} was edited" in errors[0]
        assert files_in(Path("out")) == before
        Path(name).unlink()
        assert finished(*words)[0] == 0


def test_a_shorter_render_keeps_edited_frames(finished):
    names = "frames/00002.png", "depth/00002.tif", "opacity/00000.png"
    edited = {name: edit(f"out/render/{name}") for name in names}
    status, _, errors = finished("nerf", "render", "out", "--frames", 1)
    left = files_in(Path("out/render"))
    assert status == 0 and len(errors) == 3 and edited.items() <= left.items()
    assert len(left) == len(edited) + 4


def test_outputs_with_no_checksum_are_set_aside_once(finished):
    remove_checksums()
    edited = {edit(name) for name in OUTPUTS}
    commands = dict.fromkeys(OUTPUTS.values())
    for words in commands:
        status, _, errors = finished(*words)
        assert status == 0 and len(errors) == 1 and "earlier-" in errors[0]
    for words in commands:
        assert_quiet(finished(*words))
    assert edited <= set(files_in(Path("out")).values())


def test_an_earlier_fit_among_the_photographs_is_not_read(fitted):
    assert fitted(*EVAL)[0] == 0
    remove_checksums()
    shutil.copytree("out", "photos/earlier")
    status, output, _ = fitted(*FIT)
    assert status == 0 and "Reusing the cameras of 5 of 5" in output
