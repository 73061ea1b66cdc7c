"""A GeoPackage that cannot grow fails with the system's own error, as every other file does."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.files.test_rasters import UTM, save

# A limit on a file's size stands in for a full disk, which a test cannot make.
PROGRAM = """if True:
    import resource, smalti
    options = dict(job="superpixels", n_segments=3000, max_bytes=2**20, workers=1)
    assert not smalti.process_collection("a.tif", "first", polygons=True, **options).errors
    resource.setrlimit(resource.RLIMIT_FSIZE, (800_000, 800_000))
    print(smalti.process_collection("a.tif", "out", polygons=True, **options).errors)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such limit")
def test_polygons_in_tiles(tmp_path, photo):
    save(tmp_path / "a.tif", np.tile(photo[:100, :100], (3, 3, 1)), tiled=True, **UTM)
    command = [sys.executable, "-c", PROGRAM]
    found = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert os.strerror(errno.EFBIG) in found.stdout
    assert not list((tmp_path / "out").rglob("*.gpkg"))
