from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from smalti import nerf

# The generated scene is turned and moved by this, so that its own axes say nothing of up.
MOVED = np.eye(4)
MOVED[:3] = np.column_stack([Rotation.from_rotvec([1.0, 2.0, 0.5]).as_matrix(), (50, -20, 7)])


@pytest.fixture(scope="package")
def balls():
    return nerf.generated_scene(views=33, size=48)


@pytest.fixture(scope="package")
def field(balls):
    views = [replace(v, camera=replace(v.camera, pose=MOVED @ v.camera.pose)) for v in balls.train]
    return nerf.fit(nerf.Scene(views), steps=300)
