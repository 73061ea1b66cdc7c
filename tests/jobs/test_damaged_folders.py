"""Whatever is damaged in an output folder is made again."""

import os

import numpy as np
import pytest

import smalti
from smalti.coseg import options as coseg_options
from smalti.files.stamps import has_valid_checksum, is_damaged
from smalti.graphseg.network import models
from tests.folders import contents, make_folder

CLASSIC = {"job": "cosegment", "features": "classic", "cutout": True}


def zero(path, start):
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.write(bytes(min(4096, size - file.seek(int(start * size)))))


DAMAGE = {
    "emptied": lambda path: os.truncate(path, 0),
    "a stub": lambda path: os.truncate(path, 9),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "a byte short": lambda path: os.truncate(path, path.stat().st_size - 1),
    "zeros first": lambda path: zero(path, 0),
    "zeros within": lambda path: zero(path, 0.5),
}


@pytest.mark.parametrize(
    ("options", "patterns"),
    [
        ({"graphs": True, "draw": True}, ["001*", "manifest.jsonl"]),
        (CLASSIC, ["001*", "contact-sheet.png", "agreement.json", ".smalti/dictionary.npz"]),
    ],
    ids=["segment", "cosegment"],
)
def test_damaged_files_are_made_again(tmp_path, photo, options, patterns):
    paths, out = make_folder(photo, tmp_path / "in", 2), tmp_path / "out"
    smalti.process_collection(paths, out, **options)
    whole = contents(out)
    for pattern in patterns:
        for name, damage in DAMAGE.items():
            for path in list(out.glob(pattern)):
                damage(path)
            assert not smalti.process_collection(paths, out, **options).errors, (pattern, name)
            assert contents(out) == whole, (pattern, name)


def test_damaged_state_gives_the_same_masks(tmp_path, photo):
    paths, out = make_folder(photo, tmp_path / "in", 3), tmp_path / "out"
    smalti.process_collection(paths, out, **CLASSIC)
    whole = contents(out)
    state = {
        p: p.read_bytes() for p in [min(out.glob(".smalti/cache/*/*")), out / ".smalti/beliefs"]
    }
    for damage in DAMAGE.values():
        for path in state:
            damage(path)
        (out / ".smalti/lock").write_bytes(b"junk" * 1024)
        (out / "manifest.jsonl").write_bytes(b"\xff\xfe junk\n" * 99)
        (out / "001.jpg.mask.png").unlink()
        assert smalti.process_collection(paths, out, **CLASSIC).written == 1
        assert contents(out) == whole and state == {path: path.read_bytes() for path in state}


def test_no_cut_passes_for_an_edit(tmp_path):
    volume = np.random.default_rng(0).random((3, 8, 9, 3))
    smalti.process_collection(
        {"v": smalti.Picture(volume), "p": volume[0]}, tmp_path, graphs=True, draw=True
    )
    for name in (
        "v.segments.tif",
        "p.segments.tif",
        "p.segments.graph.npz",
        "p.segments.graph.png",
    ):
        content = (tmp_path / name).read_bytes()
        assert has_valid_checksum(content) and not is_damaged(content)
        cuts = range(0, len(content), len(content) // 2000 + 1)
        assert [size for size in cuts if not is_damaged(content[:size])] == [], name


@pytest.mark.parametrize("source", ["hub", "folder"])
def test_a_changed_model_describes_every_image_again(tmp_path, photo, monkeypatch, source):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    folder, load = tmp_path / "model", transformers.AutoModel.from_pretrained
    monkeypatch.setattr(
        transformers.AutoModel, "from_pretrained", lambda _, **options: load(folder, **options)
    )
    paths = make_folder(photo, tmp_path / "in", 2)
    options = {"job": "cosegment", "model": folder if source == "folder" else "some/model"}

    def run(out):
        if source == "hub":
            models._load_once.cache_clear()  # as in a new process
        return smalti.process_collection(paths, tmp_path / out, **options)

    for _ in range(2):
        transformers.Dinov2Model(config).save_pretrained(folder)
        assert (run("out").written, run("out").reused) == (2, 2)
    models._load_once.cache_clear()
    run("fresh")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")

    versions = iter("abc")
    monkeypatch.setattr(coseg_options, "model_fingerprint", lambda *_: next(versions))
    with pytest.raises(ValueError, match="different versions of the model"):
        run("out")
