import json
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tifffile
from PIL import Image

from smalti import nerf
from tests.cli.test_commands import run  # noqa: F401
from tests.gpu import runners

av = pytest.importorskip("av")


@pytest.fixture
def capture(tmp_path):
    scene, frames = nerf.generated_scene(views=17, size=24), []
    (tmp_path / "capture").mkdir()
    for number, view in enumerate((*scene.train, *scene.test)):
        Image.fromarray(view.pixels).save(tmp_path / f"capture/{number}.png")
        frames.append({"file_path": f"{number}", "transform_matrix": view.camera.pose.tolist()})
    frames.append(frames[0] | {"file_path": "lost"})
    (tmp_path / "capture/transforms.json").write_text(json.dumps({"fl_x": 36, "frames": frames}))
    return tmp_path / "capture"


@pytest.mark.filterwarnings("always:.*frames have no picture")
def test_fit_eval_and_render(run, capture, tmp_path):  # noqa: F811
    status, output, errors = run("nerf", "fit", "capture", "-o", "out", "--steps", 60)
    assert status == 0 and "held-out PSNR" in output and "1 of 18 frames" in errors[0]
    assert "Resuming after 60 steps" in run("nerf", "fit", capture, "-o", "out", "--steps", 70)[1]

    capture.rename("moved")
    assert run("nerf", "eval", "out")[0] == 1
    status, output, _ = run("nerf", "eval", "out", "--scene", "moved")
    rows = re.findall(r"([\d.]+) +([\d.]+) +(\w+)\n", output)
    assert [name for *_, name in rows] == ["0", "8", "16", "mean"] and float(rows[-1][0]) > 20
    assert "Background: white" in output

    assert run("nerf", "render", "out", "--frames", 20)[0] == 0
    for killed in (".smalti-1.part", "frames/.smalti-2.part"):
        (tmp_path / "out/render" / killed).touch()
    assert (
        run("nerf", "render", "out", "--path", "moved/transforms.json", "--size", "47x33")[0] == 0
    )
    folder = tmp_path / "out/render"
    assert len(list(folder.glob("frames/*.png"))) == len(list(folder.glob("depth/*.tif"))) == 18
    assert not list(folder.rglob("*.part"))
    frame, depth = (
        np.array(Image.open(folder / "frames/00000.png")),
        tifffile.imread(folder / "depth/00000.tif"),
    )
    assert frame.shape == (33, 47, 3) and 3 < depth[16, 23] < 4
    with av.open(folder / "video.mp4") as video:
        shown = [picture.to_ndarray(format="rgb24") for picture in video.decode(video=0)]
    assert len(shown) == 18 and abs(shown[0][:33, :47] - frame.astype(int)).mean() < 8

    (folder / "video.mp4").write_text("mine")
    assert "did not write it" in run("nerf", "render", "out")[2][0]
    status, _, errors = run("nerf", "render", "out", "--frames", 2, "--no-video")
    assert status == 0 and "video.mp4 is not from this render" in errors[0]
    assert (folder / "video.mp4").read_text() == "mine" and (folder / "depth.mp4").exists()
    for size in ("big", "0"):
        assert "--size" in run("nerf", "render", "out", "--size", size)[2][0]
    (tmp_path / "moved/1.png").unlink()
    assert "other training views" in run("nerf", "eval", "out", "--scene", "moved")[2][-1]


def test_transparent_frames_and_opacity(run, capture, tmp_path):  # noqa: F811
    nerf.fit(nerf.generated_scene(views=17, size=24), steps=60).save("field.npz")
    field = nerf.load_field("field.npz")
    words = "nerf", "render", "field.npz", "--frames", 2
    assert run(*words, "--transparent", "--opacity")[0] == 0
    frame, opacity = (np.array(Image.open(f"render/{n}/00000.png")) for n in ("frames", "opacity"))
    assert (frame[..., 3] == opacity).all() and opacity[0, 0] < 30 and opacity[12, 12] > 240
    assert run(*words)[0] == 0 and not list(tmp_path.glob("render/opacity/*"))
    plain = np.array(Image.open("render/frames/00000.png"))
    assert abs(plain / 255 - field.render(field.orbit(2)[0])).max() < 0.003


@pytest.mark.filterwarnings("ignore:.*frames have no picture")
def test_a_folder_with_only_a_field(run, capture, tmp_path):  # noqa: F811
    words = "nerf", "fit", capture, "-o", "out", "--steps"
    assert run(*words, 5)[0] == 0
    (tmp_path / "out/checkpoint.npz").replace("out/field.npz")  # as 0.1.0 left it
    assert "Resuming after 5" in run(*words, 6)[1] and "Resuming after 6" in run(*words, 7)[1]
    (tmp_path / "out/checkpoint.npz").unlink()
    shared = (tmp_path / "out/field.npz").read_bytes()
    assert "no checkpoint.npz" in run(*words, 8)[2][-1]
    assert (tmp_path / "out/field.npz").read_bytes() == shared
    (tmp_path / "out/eval").write_text("mine")
    status, output, errors = run("nerf", "eval", "out")
    assert status == 0 and "mean" in output and "cannot save the renders" in errors[0]


@pytest.mark.parametrize(
    "words", ["--seconds 0", "--seconds 1 --steps 1", "--device cuda:99", "--masks absent"]
)
def test_wrong_options_make_no_folder(run, capture, tmp_path, words):  # noqa: F811
    status, _, errors = run("nerf", "fit", capture, "-o", "out", *words.split())
    assert status == 1 and len(errors) == 1 and not (tmp_path / "out").exists()


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_it_resumes_after_a_signal(run, capture, tmp_path, stop):  # noqa: F811
    words = "nerf", "fit", capture, "-o", tmp_path / "out"
    command = [sys.executable, "-m", "smalti", *words, "--seconds", "900"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (tmp_path / "out/checkpoint.npz").exists():
            time.sleep(0.05)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1] and process.returncode
    steps = int(np.load(tmp_path / "out/checkpoint.npz")["steps"])
    assert (tmp_path / "out/field.npz").exists() == (stop == signal.SIGINT)
    assert run("nerf", "eval", "out")[0] == 0
    status, output, _ = run(*words, "--steps", steps + 2)
    assert status == 0 and f"Resuming after {steps:,} step" in output


@pytest.mark.filterwarnings("always:.*frames have no picture")
def test_the_commands_run_the_cuda_kernels(run, capture, tmp_path):  # noqa: F811
    launched, outputs = set(), {}

    def launch(kernel, arguments):
        launched.add(kernel.__name__)
        runners.run_serially(kernel, arguments)

    with runners.without_a_gpu(launch):
        for words, kernel in [
            ("fit capture -o out --steps 20", "trace_gradients"),
            ("eval out", "render_rays"),
            ("render out --frames 2 --no-video --transparent", "render_rays"),
            ("export out -o model.ply --resolution 32", "render_rays"),
        ]:
            launched.clear()
            status, outputs[words], errors = run("nerf", *words.split(), "--device", "cuda")
            assert status == 0 and kernel in launched, errors
    on_gpu, on_cpu = (
        float(re.search(r"([\d.]+) +[\d.]+ +mean", output)[1])
        for output in (outputs["eval out"], run("nerf", "eval", "out")[1])
    )
    assert 20 < on_gpu == pytest.approx(on_cpu, abs=0.02)
