import pytest

import smalti


def test_arrays_on_a_gpu_are_refused_by_name(cupy):
    with pytest.raises(TypeError, match="graph is on a GPU"):
        smalti.multicut(cupy.asarray([[0, 1]]), [1.0])
    with pytest.raises(TypeError, match="costs is on a GPU"):
        smalti.multicut([[0, 1]], cupy.asarray([1.0]))
