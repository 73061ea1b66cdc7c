import copy
import pickle

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti import DisjointSet
from tests.reference.regions import in_raster_order, unite
from tests.strategies import GENERATORS


@numba.njit
def unite_compiled(sets, pairs):
    apart = np.empty(len(pairs), np.bool_)
    for at in range(len(pairs)):
        apart[at] = sets.union(pairs[at, 0], pairs[at, 1])
    return apart


@numba.njit
def inspect_compiled(sets, item):
    return sets.find(item), sets.n_sets


WAYS = {
    "arrays": lambda sets, pairs: sets.union(*pairs.T),
    "scalars": lambda sets, pairs: [sets.union(a, b) for a, b in pairs.tolist()],
    "compiled": unite_compiled,
}


@pytest.mark.parametrize("way", WAYS)
@given(GENERATORS, st.integers(1, 120), st.integers(0, 600))
def test_against_reference(way, rng, count, unions):
    sets, pairs = DisjointSet(count), rng.integers(0, count, (unions, 2))
    leaders, apart = unite(count, pairs)
    assert list(WAYS[way](sets, pairs)) == apart
    np.testing.assert_array_equal(sets.find(np.arange(count)), leaders)
    np.testing.assert_array_equal(sets.labels(), in_raster_order(leaders))
    assert (
        inspect_compiled(sets, 0) == (sets.find(0), sets.n_sets) == (leaders[0], len(set(leaders)))
    )


def test_make_set_grows_the_structure():
    sets = DisjointSet()
    assert sets.labels().tolist() == []
    assert [sets.make_set() for _ in range(3)] == [0, 1, 2]
    sets.union(0, 2)
    assert sets.make_set(2).tolist() == [3, 4]
    assert sets.union(1, [[3], [4]]).tolist() == [[True], [True]]
    assert (len(sets), sets.n_sets, sets.labels().tolist()) == (5, 2, [0, 1, 0, 1, 1])


def test_find_shortens_paths():
    sets = DisjointSet(8)
    sets.union([0, 2, 4, 6, 0, 4, 0], [1, 3, 5, 7, 2, 6, 4])
    assert sets._forest[[7, 6]].tolist() == [6, 4]
    sets.find(7)
    assert sets._forest[[7, 6]].tolist() == [4, 0]


@pytest.mark.parametrize("bad", [4, -1, 2**32, 2**70, 1.0, True, np.uint64(2**63), "1"])
def test_a_bad_item_changes_nothing(bad):
    sets = DisjointSet(4)
    for call in (
        lambda: sets.find(bad),
        lambda: sets.union(0, bad),
        lambda: sets.union([0, 2], np.array([1, bad], np.asarray(bad).dtype)),
    ):
        with pytest.raises((ValueError, TypeError), match=r"^[ab] must"):
            call()
    assert sets.labels().tolist() == [0, 1, 2, 3]


def test_compiled_calls_check_their_items():
    sets = DisjointSet(4)
    for bad in (4, -1):
        with pytest.raises(ValueError, match="not an item"):
            unite_compiled(sets, np.array([[0, bad]]))
        with pytest.raises(ValueError, match="not an item"):
            inspect_compiled(sets, bad)
    with pytest.raises(numba.TypingError):
        inspect_compiled(sets, 1.0)
    assert sets.n_sets == 4


def test_copies_are_independent():
    sets = DisjointSet(3)
    sets.union(0, 1)
    for twin in (copy.copy(sets), pickle.loads(pickle.dumps(sets))):
        twin.union(1, 2)
        assert (twin.n_sets, sets.n_sets, sets.find(2)) == (1, 2, 2)
