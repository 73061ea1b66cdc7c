"""Writes `0.1.0/fields.tar.xz`. Run it with smalti 0.1.0 (commit 0d9dc6b), whose modules it names.

Only the initial state is changed, so that the files compress: the grid starts at 5³ cells, and the
network with three live units a layer.
"""

import importlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from smalti import nerf


def main(archive):
    importlib.import_module("smalti.nerf.models.voxel.grid")._FIRST_SIDE = 5
    tiny = importlib.import_module("smalti.nerf.models.tiny")
    layers = tiny._layers(0)
    for layer in layers[:-1]:
        layer[:, 3:], layer[-1, :3] = 0, 0.5
    for layer in layers[1:]:
        layer[3:-1] = 0
    tiny._layers = lambda seed: layers

    root = Path(tempfile.mkdtemp())
    views = nerf.generated_scene(views=5, size=8)
    views = [*views.test, *views.train]
    images, poses = [v.pixels for v in views], [v.camera.pose for v in views]
    np.savez(root / "scene.npz", images=images, poses=poses, focal=12.0)
    scene, renders = nerf.load_scene(root / "scene.npz"), {}
    camera = scene.test[0].camera
    for model in ("voxel", "tiny"):
        checkpoint = root / f"{model}_checkpoint.npz"
        field = nerf.fit(scene, model=model, steps=8, checkpoint=checkpoint)
        field.save(root / f"{model}.npz")
        renders[model] = np.dstack(field.render(camera, depth=True))
        renders[f"{model}_orbit"] = field.orbit(3)[1].pose
        copy = shutil.copy(checkpoint, root / "copy.npz")
        resumed = nerf.fit(scene, model=model, steps=12, checkpoint=copy)
        renders[f"{model}_resumed"] = resumed.render(camera)
        copy.unlink()
    np.savez(root / "renders.npz", **renders)
    command = ["fit", str(root / "scene.npz"), "-o", str(root / "fit"), "--steps", "8"]
    importlib.import_module("smalti.cli.nerf").app(command, standalone_mode=False)
    shutil.make_archive(archive.removesuffix(".tar.xz"), "xztar", root)


if __name__ == "__main__":
    main(sys.argv[1])
