"""smalti's PNG encoder, against libpng's decoder."""

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smalti
from smalti.files.write import png
from tests.strategies import GENERATORS

KINDS = st.sampled_from([("?", 1), ("<u2", 1), (">u2", 1), *(("u1", n) for n in range(1, 5))])


@given(GENERATORS, st.integers(1, 20), st.integers(1, 20), KINDS, st.integers(1, 200))
def test_any_picture_comes_back(rng, height, width, kind, strip_bytes):
    dtype, channels = kind
    levels = 2 if dtype == "?" else rng.choice([4, 2**16])  # few levels make Paeth's ties
    pixels = rng.integers(0, levels, (channels, width, height)).astype(dtype).T
    pixels = pixels.repeat(rng.choice([1, 12]), axis=0)  # a flat picture has its own compressor
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(png, "_STRIP_BYTES", strip_bytes)
        decoded = imagecodecs.png_decode(b"".join(png.png_chunks(pixels)))
    np.testing.assert_array_equal(np.atleast_3d(decoded), pixels * 255 if dtype == "?" else pixels)


def test_an_empty_picture_is_refused(tmp_path):
    with pytest.raises(ValueError, match="pixels must not be empty"):
        smalti.write_picture(tmp_path / "a.png", np.empty((0, 4, 3), np.uint8))
    assert not list(tmp_path.iterdir())
