import pytest

import smalti


def test_arrays_on_a_gpu_are_refused_by_name(cupy):
    with pytest.raises(TypeError, match="graph is on a GPU"):
        smalti.multicut(cupy.asarray([[0, 1]]), [1.0])
    with pytest.raises(TypeError, match="costs is on a GPU"):
        smalti.multicut([[0, 1]], cupy.asarray([1.0]))
    with pytest.raises(TypeError, match="graph is on a GPU"):
        smalti.normalized_cut(cupy.asarray([[0, 1]]), 2, affinities=[1.0])


@pytest.mark.parametrize("name", ["slic", "segment"])
def test_refinement_is_refused_by_name(cupy, name):
    with pytest.raises(TypeError, match="refine=True runs on the CPU"):
        getattr(smalti, name)(cupy.zeros((8, 8)), n_segments=4, refine=True)
