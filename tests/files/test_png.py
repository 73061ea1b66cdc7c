"""smalti's PNG encoder, against libpng's decoder."""

import zlib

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
        content = b"".join(png.png_chunks(pixels))
        assert b"".join(png.png_chunks(pixels, workers=3)) == content
    decoded = imagecodecs.png_decode(content)
    np.testing.assert_array_equal(np.atleast_3d(decoded), pixels * 255 if dtype == "?" else pixels)


def test_the_bands_of_a_large_picture_are_one_zlib_stream(photo):
    """libpng only warns of a wrong checksum or a missing end, and zlib refuses them."""
    pixels = np.tile(photo, (3, 3, 1))
    chunks = [chunk[8:-4] for chunk in png.png_chunks(pixels, workers=2) if chunk[4:8] == b"IDAT"]
    assert len(chunks) > 3
    assert len(zlib.decompress(b"".join(chunks), wbits=0)) == pixels.size + len(pixels)


def test_an_empty_picture_is_refused(tmp_path):
    with pytest.raises(ValueError, match="pixels must not be empty"):
        smalti.write_picture(tmp_path / "a.png", np.empty((0, 4, 3), np.uint8))
    assert not list(tmp_path.iterdir())
