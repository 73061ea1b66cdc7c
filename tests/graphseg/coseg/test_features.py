import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti import coseg
from smalti.files.write.saving import write_arrays
from tests.reference import features as reference
from tests.strategies import GENERATORS, PICTURES, some_image, some_labels

SHAPES = PICTURES.map(lambda shape: shape[1:])
pytestmark = pytest.mark.usefixtures("tiny_pieces")


@given(GENERATORS, SHAPES)
def test_descriptors(rng, shape):
    gray = some_image(rng, shape, 1, np.uint8)[..., 0]
    np.testing.assert_allclose(
        coseg.dense_descriptors(gray), reference.descriptors(gray.astype(float)), atol=1e-5
    )


@settings(max_examples=40)
@given(GENERATORS, SHAPES, st.sampled_from(["pooled", "box"]))
def test_superpixel_features(rng, shape, encoding):
    rgb, labels, words = (
        some_image(rng, shape, 3, np.uint8),
        some_labels(rng, shape),
        rng.normal(0, 0.1, (5, 64)),
    )
    found = coseg.superpixel_features(rgb, labels, coseg.Dictionary(words), encoding=encoding)
    np.testing.assert_allclose(
        found, reference.superpixel_features(rgb, labels, words, encoding), atol=1e-9
    )


@given(GENERATORS, st.sampled_from([0, 1, 70, 3000]), st.sampled_from([1, 16, 17, 100]))
def test_nearest_words(rng, count, size):
    """Small whole numbers make the distances exact, and full of ties."""
    descriptors, words = rng.integers(2, size=(count, 64)), rng.integers(2, size=(size, 64))
    found = coseg.Dictionary(words).nearest_words(descriptors)
    np.testing.assert_array_equal(found, reference.nearest(descriptors, words))


def test_a_dictionary_fits_repeats_and_survives_a_file(photo, tmp_path):
    images = [photo, skimage.data.brick()[:90]]
    dictionary = coseg.Dictionary.train(images, workers=1)
    np.testing.assert_allclose(
        coseg.Dictionary.train(images, workers=3).words, dictionary.words, atol=1e-5
    )
    assert coseg.superpixel_features(photo, np.zeros(photo.shape[:2], int), dictionary).shape == (
        1,
        339,
    )

    descriptors = coseg.dense_descriptors(photo).reshape(-1, 64)
    drawn = coseg.Dictionary(np.random.default_rng(0).choice(descriptors, 300))
    errors = [
        np.square(one.words[one.nearest_words(descriptors)] - descriptors).sum()
        for one in (dictionary, drawn)
    ]
    assert errors[0] < 0.9 * errors[1]

    for _ in range(2):
        dictionary.save(tmp_path / "words.npz")
    np.testing.assert_array_equal(
        coseg.Dictionary.load(tmp_path / "words.npz").encode(photo), dictionary.encode(photo)
    )


def test_other_archives_are_neither_loaded_nor_replaced(tmp_path):
    dictionary, path = coseg.Dictionary.train([np.zeros((2, 2))]), tmp_path / "a.npz"
    write_arrays(path, "dictionary", 2, words=dictionary.words)
    with pytest.raises(ValueError, match="upgrade"):
        coseg.Dictionary.load(path)
    np.savez(path, words=dictionary.words)
    with pytest.raises(ValueError, match="not a smalti dictionary"):
        coseg.Dictionary.load(path)
    with pytest.raises(FileExistsError):
        dictionary.save(path)


def test_gist(photo):
    gray = photo[100:164, 100:164, 1]
    np.testing.assert_allclose(coseg.gist(gray), reference.gist(gray.astype(float)), atol=1e-4)
    scenes = [photo, photo[5:, 5:] // 2, skimage.data.brick(), skimage.data.brick()[9:]]
    assert coseg.neighbor_graph([coseg.gist(scene) for scene in scenes], 1).tolist() == [
        [0, 1],
        [1, 0],
        [2, 3],
        [3, 2],
    ]
