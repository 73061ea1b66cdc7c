"""A co-segmentation's folder hides no picture, keeps every edit, and outlives a decoder."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import smalti
from smalti.files import bundles
from tests.folders import contents, save

CLASSIC = {"job": "cosegment", "features": "classic"}
SHEET, AGREEMENT = "contact-sheet.png", "agreement.json"
RELEASED = Path(__file__).parents[1] / "released/0.1.0/cosegmentation/output"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def inputs(tmp_path, photo):
    for number, name in enumerate("abc"):
        save(photo[30 * number :][:120, 60:220], tmp_path / f"in/{name}.png")
    return tmp_path / "in"


@pytest.fixture
def run(inputs, out):
    return lambda images=inputs, **options: smalti.process_collection(
        images, out, **CLASSIC | options
    )


def records(out):
    return sorted(out.glob(".smalti/cache/*/*"))


def assert_no_pictures(out):
    assert not any(
        b"JFIF" in path.read_bytes() for path in out.glob(".smalti/**/*") if path.is_file()
    )
    for path in records(out):  # neither pixels, nor a color for each superpixel
        assert [key for key, array in bundles.load(path).items() if array.shape[-1:] == (3,)] == []


def test_the_cache_holds_no_picture_and_nothing_of_an_input_that_is_gone(run, inputs, out, photo):
    run()
    assert len(first := records(out)) == 3
    assert_no_pictures(out)
    (inputs / "a.png").unlink()
    save(photo[:99], inputs / "b.png")
    assert run().written == 2
    assert len(records(out)) == 2 and len(set(first) & set(records(out))) == 1
    assert_no_pictures(out)


def test_the_records_of_arrays_last_until_a_run_without_them(run, photo, out):
    run({"a": photo[:99], "b": photo[99:]})
    run({"a": photo[:99]})
    assert len(records(out)) == 1


def test_the_pictures_that_an_earlier_version_cached_are_removed(run, out):
    (old := out / ".smalti/cache/ab/cdef").parent.mkdir(parents=True)
    old.write_bytes(bundles.pack({"preview": np.frombuffer(b"\xff\xd8 JFIF", np.uint8)}))
    run()
    assert not old.exists()


def test_a_rerun_reads_images_only_for_what_is_missing(run, out):
    run()
    whole, stages = contents(out), []
    run(progress=lambda step: stages.append(step.stage))
    assert set(stages) == {"Describing", "Masks", "Contact sheets"}
    for name in (SHEET, "a.png.mask.png", ".smalti/beliefs"):
        (out / name).unlink()
        assert not run().errors and contents(out) == whole


def paint(path):
    with Image.open(path) as image:
        image.rotate(180).save(path)


def paint_and_keep_the_tags(path):
    notes = PngImagePlugin.PngInfo()
    with Image.open(path) as image:
        for key, text in image.info.items():
            notes.add_text(key, text)
        image.rotate(180).save(path, pnginfo=notes)


def add_large_metadata(path):
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "history " * 200_000, zip=True)
    with Image.open(path) as image:
        image.rotate(180).save(path, pnginfo=notes)


def change_a_score(path):
    summary = json.loads(path.read_text())
    summary["images"][min(summary["images"])] = 0.125
    path.write_text(json.dumps(summary, indent=2))


def append_a_note(path):
    path.write_text(path.read_text() + "\n// a is wrong")


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        (SHEET, paint),
        (SHEET, paint_and_keep_the_tags),
        (SHEET, add_large_metadata),
        (AGREEMENT, change_a_score),
        (AGREEMENT, append_a_note),
    ],
)
def test_an_edited_summary_is_kept_until_replaced(run, inputs, out, name, edit):
    run()
    edit(out / name)
    edited = (out / name).read_bytes()
    (inputs / "c.png").unlink()
    report = run()
    assert (report.written, report.edited) == (2, {name}) and "--replace" in report.errors[name]
    assert (out / name).read_bytes() == edited
    assert not run(replace=True).errors and (out / name).read_bytes() != edited
    assert not run().errors


def test_a_mask_with_an_editor_s_large_metadata_is_no_damaged_one(run, out):
    run()
    add_large_metadata(mask := out / "a.png.mask.png")
    edited = mask.read_bytes()
    assert run().edited == {"a.png"} and mask.read_bytes() == edited


def test_a_sheet_beyond_the_last_is_removed_unless_it_was_edited(run, out):
    run()
    for page in (2, 3):
        shutil.copy(out / SHEET, out / f"contact-sheet-{page}.png")
    paint_and_keep_the_tags(out / "contact-sheet-2.png")
    assert run().edited == {"contact-sheet-2.png"}
    assert {path.name for path in out.glob("contact*")} == {SHEET, "contact-sheet-2.png"}


def test_an_edited_sheet_among_the_inputs_is_no_input(inputs):
    smalti.process_collection(inputs, inputs, **CLASSIC)
    paint(inputs / SHEET)
    report = smalti.process_collection(inputs, inputs, **CLASSIC)
    assert (report.written, report.reused, report.edited) == (0, 3, {SHEET})


@pytest.mark.parametrize(
    ("name", "edit"), [(SHEET, paint_and_keep_the_tags), (AGREEMENT, change_a_score)]
)
def test_edited_summaries_from_before_their_checksums_are_kept(run, out, name, edit):
    shutil.copytree(RELEASED, out)
    edit(out / name)
    edited = (out / name).read_bytes()
    assert run().edited == {name} and (out / name).read_bytes() == edited


# The command, with a PNG decoder that dies on any picture of 13 rows.
CRASHING = """if True:
    import os, runpy, signal
    from PIL import PngImagePlugin
    read_header = PngImagePlugin.PngImageFile._open
    def read_or_crash(image):
        read_header(image)
        if image.height == 13:
            os.kill(os.getpid(), signal.SIGKILL)
    PngImagePlugin.PngImageFile._open = read_or_crash
    runpy.run_module("smalti", run_name="__main__")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the workers must inherit a patch")
def test_a_file_that_crashes_its_decoder_is_named(inputs, tmp_path, out, photo):
    def command(*words):
        words = ["cosegment", "in", "-o", "out", "--features", "classic", *words]
        script = [sys.executable, "-c", CRASHING, *words]
        done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 1
        (line,) = (line for line in done.stderr.splitlines() if "kills its worker" in line)
        return line

    save(photo[:13], inputs / "bad.png")
    assert "bad.png: it kills its worker" in command()
    assert sorted(path.name[0] for path in out.glob("*.mask.png")) == ["a", "b", "c"]
    save(photo[:13], tmp_path / "marks/a.png.mask.png")
    line = command("--examples", "marks")
    assert "a.png.mask.png" in line and "kills its worker" in line


def tiny_classifier(folder, model_type):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, intermediate_size=16, **sizes)
    config.architectures = []  # DeiT has two classifiers, and takes the first unless told
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("model_type", ["vit", "deit", "beit", "vit_msn"])
def test_a_classifier_s_checkpoint_is_one_model_on_every_load(run, tmp_path, out, model_type):
    model = tiny_classifier(tmp_path / "model", model_type)
    assert run(features="dinov2", model=model).written == 3
    assert_no_pictures(out)
    copy = shutil.copytree(model, tmp_path / "copy")
    assert run(features="dinov2", model=copy).reused == 3


def test_colors_that_are_read_again_give_the_masks_of_a_run_in_memory(run, inputs, tmp_path, out):
    model = tiny_classifier(tmp_path / "model", "vit")
    run([inputs / "a.png", inputs / "b.png"], features="dinov2", model=model)
    run(features="dinov2", model=model, keep_all=True)
    expected = smalti.cosegment(sorted(inputs.iterdir()), model=model, keep_all=True).masks
    found = [smalti.read_image(path).pixels[..., 0] > 0 for path in sorted(out.glob("*.mask.png"))]
    assert np.any(expected)
    np.testing.assert_array_equal(found, expected)


def test_a_checkpoint_that_lacks_a_layer_is_refused(run, tmp_path):
    config = tiny_classifier(tmp_path / "model", "vit") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 2}))
    with pytest.raises(ValueError, match="has no weights for"):
        run(features="dinov2", model=config.parent)
