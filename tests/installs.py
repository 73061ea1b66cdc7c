"""Installs smalti as a user would, in a new environment outside the checkout, and uses it.

    python tests/installs.py [--git] [--extras]

By default: the core, from a wheel that was built from the sdist.
The common jobs must compile nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

CORE = """
import importlib.metadata, importlib.resources, importlib.util, pathlib, sys
import smalti
from smalti.cli.generated import fish_collection

assert pathlib.Path(smalti.__file__).is_relative_to(sys.prefix)
assert not any(map(importlib.util.find_spec, ("torch", "kernels")))
assert importlib.resources.files("smalti").joinpath("py.typed").is_file()
assert any(file.name == "LICENSE" for file in importlib.metadata.files("smalti"))
pictures, truths = fish_collection(6)
assert smalti.segment(pictures[0], n_regions=5).max() == 4
assert (smalti.cosegment(pictures, features="classic").masks[0] == truths[0]).mean() > 0.9
import PIL.Image, rasterio
for name in ("a.avif", "a.jpg"):
    PIL.Image.fromarray(pictures[0]).save(name)
    assert smalti.read_image(name).pixels.shape == pictures[0].shape
pathlib.Path("a.jgw").write_text("2\\n0\\n0\\n-2\\n101\\n199\\n")
smalti.write_labels("a.tif", smalti.slic(pictures[0]), geotags=smalti.read_image("a.jpg").geotags)
with rasterio.open("a.tif") as labels:
    assert labels.transform.to_gdal() == (100, 2, 0, 200, 0, -2)
try:
    smalti.nerf.quadrature
except ModuleNotFoundError as error:
    assert "nerf extra" in str(error)
else:
    sys.exit("the primitives loaded without torch")
"""

SAMPLE = "import pathlib, skimage.data, smalti; image = skimage.data.coffee()\n"
EXTRAS = {
    "heif": """
import pillow_heif, PIL.Image
pillow_heif.from_pillow(PIL.Image.fromarray(image)).save("a.heic")
assert smalti.read_image("a.heic").pixels.shape == image.shape
""",
    "geo": """
import pyogrio
assert smalti.process_collection([image], "mapped", n_regions=5, polygons=True).written == 1
assert pyogrio.read_info("mapped/000000.segments.gpkg")["features"] == 5
""",
    "dask": """
from distributed import Client
loopback = dict(host="127.0.0.1", protocol="tcp://", dashboard_address="127.0.0.1:0")
with Client(processes=False, **loopback) as client:
    assert smalti.process_collection([image], "by-dask", executor=client).written == 1
""",
    "colmap": """
smalti.write_picture("capture/images/a.png", image)
for name, text in dict(
    cameras="1 SIMPLE_PINHOLE 600 400 500 300 200", images="1 1 0 0 0 0 0 0 1 a.png\\n", points3D=""
).items():
    pathlib.Path(f"capture/{name}.txt").write_text(text + "\\n")
assert (smalti.nerf.load_scene("capture").train[0].pixels == image).all()
""",
    "capture": """
import trimesh
from smalti.nerf.capture import reconstruction
from smalti.nerf.viewer import Viewer
field = smalti.nerf.fit(smalti.nerf.generated_scene(size=32), steps=100)
smalti.nerf.extract_mesh(field, resolution=32).save("a.glb")
assert len(trimesh.load_mesh("a.glb").faces) > 100
with Viewer(field, 0) as viewer:
    assert viewer.url.startswith("http://127.0.0.1:")
""",
    "nerf": """
import subprocess, sys, torch
assert smalti.nerf.positional_encoding(torch.ones(1, 3)).shape == (1, 39)
smalti.nerf.fit(smalti.nerf.generated_scene(size=16), steps=5).save("field.npz")
subprocess.run([sys.executable, "-m", "smalti", "nerf", "render", "field.npz"], check=True)
assert pathlib.Path("render/video.mp4").stat().st_size
""",
    "napari": """
import napari.components, npe2
npe2.PluginManager.instance().discover()
smalti.write_labels("a.tif", smalti.segment(image, n_regions=5))
assert napari.components.ViewerModel().open("a.tif", plugin="smalti")[0].data.max() == 5
""",
    "deep": "assert smalti.cosegment([image, image[::-1]]).masks[0].any()",
    "graphs": """
graph = smalti.region_graph(smalti.slic(image), image)
assert graph.to_pyg().num_nodes == len(graph.to_networkx())
""",
}


def check(work, from_git, with_extras):
    settings = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "NUMBA_CACHE_DIR")}

    # A build copies from the tests' cache whatever that has compiled already.
    build_settings = settings | {"NUMBA_CACHE_DIR": str(ROOT / ".cache/numba/plain")}

    def run(*words, folder=work, settings=settings):
        subprocess.run(words, check=True, cwd=folder, env=settings)

    if from_git:
        source = ROOT.as_uri().replace("file://", "git+file://localhost")
    else:
        build = sys.executable, "-m", "build", "--quiet", "--outdir", work / "dist", ROOT
        run(*build, settings=build_settings)
        source = next(work.glob("dist/*.whl")).as_uri()
    venv.create(work / "env", with_pip=True)
    python = work / "env/bin/python"
    install = python, "-m", "pip", "install", "--quiet", "--no-compile"
    run(*install, f"smalti @ {source}", settings=build_settings)
    run(python, "-c", CORE)
    run(python.with_name("smalti"), "demo")
    run(*install, "shapely")
    (work / "jobs").mkdir()
    run(python, ROOT / "tools/common_jobs.py", folder=work / "jobs")
    if compiled := sorted(path.name for path in work.glob("env/**/__pycache__/*/*.bin")):
        sys.exit(f"The package lacks {', '.join(compiled)}. Run `make kernel-list`.")
    for extra, program in EXTRAS.items() if with_extras else ():
        # The pins pick the same build of torch as the tests use.
        run(*install, "--constraint", work / "pins.txt", f"smalti[{extra}]")
        run(python, "-c", SAMPLE + program)
        print(f"The {extra} extra works.")
    print("The install works.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--git", action="store_true", help="install the last commit by its URL")
    parser.add_argument("--extras", action="store_true", help="then add and use each CPU extra")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lines = (ROOT / "requirements-dev.txt").read_text().splitlines()
        Path(folder, "pins.txt").write_text(
            next(line for line in lines if line.startswith("torch"))
        )
        check(Path(folder), options.git, options.extras)
