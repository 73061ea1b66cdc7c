import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.spatial import procrustes

from smalti import nerf
from smalti.nerf.capture.pairs import choose_pairs
from smalti.nerf.files.views import read_lens
from tests.nerf.capture.room import FOCAL, camera_at, photograph, save, save_walk

pytest.importorskip("pycolmap")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_an_untidy_folder_of_phone_pictures(tmp_path, photo, capfd):
    pytest.importorskip("pillow_heif").register_heif_opener()
    photos = tmp_path / "photos"
    azimuths = save_walk(photos) | {"more/été.heic": 0.3, "larger.png": 0.55, "selfie.jpg": 0.66}
    save(photos / "more/été.heic", photograph(0.3)[0], 6)
    save(photos / "larger.png", np.array(Image.fromarray(photograph(0.55)[0]).resize((240, 180))))
    save(photos / "selfie.jpg", photograph(0.66)[0], 5)
    save(photos / "stray.jpg", photo[:120, :160])
    save(photos / "blank.jpg", np.full((120, 160, 3), 90, np.uint8))
    (photos / "cut.jpg").write_bytes((photos / "IMG 0.JPG").read_bytes()[:2000])
    before, stages = contents(photos), {}

    def note(stage, done, total):
        stages[stage] = done, total

    capture = nerf.find_cameras(photos, tmp_path / "out", progress=note)
    assert contents(photos) == before and capfd.readouterr() == ("", "")
    assert set(capture.placed) == set(azimuths) and stages["Placing cameras"] == (12, 14)
    assert {name: why[:14] for name, why in capture.unplaced.items()} == {
        "blank.jpg": "too little det",
        "cut.jpg": "cannot be read",
        "stray.jpg": "nothing in com",
    }
    scene = nerf.load_scene(capture.folder)
    views = {view.name: view for view in (*scene.train, *scene.test)}
    found = [views[name.removesuffix(".png") + ".png"] for name in azimuths]
    truth = [camera_at(azimuth).position for azimuth in azimuths.values()]
    assert procrustes(truth, [view.camera.position for view in found])[2] < 0.05**2
    assert found[0].camera.intrinsics[0] == pytest.approx(FOCAL, rel=0.1)
    for view, azimuth in zip(found, azimuths.values(), strict=True):
        shown = Image.fromarray(view.pixels).resize((160, 120))
        assert abs(np.array(shown, int) - photograph(azimuth)[0]).mean() < 8, view.name


def test_the_model_is_kept_until_it_or_the_pictures_change(tmp_path):
    photos = tmp_path / "photos"
    save_walk(photos, 5)
    output = photos / "out"

    def is_computed():
        stages = []
        capture = nerf.find_cameras(photos, output, progress=lambda *step: stages.append(step))
        assert set(capture.placed) == {path.name for path in photos.glob("*.JPG")}
        assert len(list((output / "images").iterdir())) == len(capture.placed)
        return bool(stages)

    assert is_computed() and not is_computed()
    (photos / "IMG 0.JPG").touch()
    assert not is_computed()
    (output / "sparse/0/images.bin").write_bytes(b"")
    assert is_computed()
    (photos / "IMG 4.JPG").unlink()
    assert is_computed()
    save(photos / "IMG 0.JPG", photograph(0.48)[0])
    (output / "images/mine.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"mine\.txt"):
        is_computed()
    (output / "images/mine.txt").unlink()
    assert is_computed()


def test_another_project_is_left_alone(tmp_path):
    save_walk(tmp_path / "images", 3)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="did not write it"):
        nerf.find_cameras(tmp_path / "images", tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("cause", "pictures"),
    [
        ("at least 3 readable", lambda: [photograph(0)[0], photograph(0.12)[0]]),
        ("too little detail", lambda: [np.full((600, 90, 3), n, np.uint8) for n in range(4)]),
        ("overlap too little", lambda: [photograph(1.6 * n)[0] for n in range(4)]),
        ("from one spot", lambda: [photograph(0, 0.08 * n)[0] for n in range(4)]),
        ("no photographs", list),
    ],
    ids=["few", "blank", "apart", "panorama", "none"],
)
def test_it_says_why_no_picture_can_be_placed(tmp_path, cause, pictures):
    (tmp_path / "photos").mkdir()
    for number, pixels in enumerate(pictures()):
        save(tmp_path / f"photos/{number}.png", pixels)
    with pytest.raises(ValueError, match=cause):
        nerf.find_cameras(tmp_path / "photos", tmp_path / "out")
    assert not any(tmp_path.glob("out/**/*.png"))


def test_the_lens_comes_from_exif(tmp_path):
    for name, focal in (("wide", 26), ("tele", 77), ("unknown", 0)):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = focal
        Image.new("RGB", (8, 8)).save(tmp_path / f"{name}.jpg", exif=exif)
        assert read_lens(tmp_path / f"{name}.jpg").focal_35mm == focal


def test_many_pictures_in_no_order_are_paired_with_those_that_overlap():
    random = np.random.default_rng(0)
    features, places = random.integers(0, 255, (2100, 128), np.uint8), random.permutation(100)
    pairs = set(choose_pairs(100, lambda at: features[20 * places[at] :][:100]))
    order = places.argsort().tolist()
    neighbors = {tuple(sorted(order[at : at + 2])) for at in range(99)}
    assert neighbors <= pairs and len(pairs) < 1500


def test_a_collapsed_model_is_mapped_again(tmp_path, monkeypatch):
    pycolmap, calls = pytest.importorskip("pycolmap"), []
    mapping = pycolmap.incremental_mapping

    def collapsing_once(*arguments, **options):
        calls.append(models := mapping(*arguments, **options))
        for model in models.values() if len(calls) == 1 else ():
            for point in sorted(model.point3D_ids())[::3] + sorted(model.point3D_ids())[1::3]:
                model.delete_point3D(point)
        return models

    monkeypatch.setattr(pycolmap, "incremental_mapping", collapsing_once)
    save_walk(tmp_path / "photos", 5)
    capture = nerf.find_cameras(tmp_path / "photos", tmp_path / "out")
    kept = pycolmap.Reconstruction(capture.folder / "sparse/0")
    assert kept.num_points3D() > 1.5 * calls[0][0].num_points3D()
