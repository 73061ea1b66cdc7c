import importlib

import pytest

from tests.gpu import races, runners

_RUNNERS = {
    "simulator": runners.simulate,
    "races": races.run_watched,
    "serial": runners.run_serially,
}


@pytest.fixture(params=[*_RUNNERS, pytest.param("gpu", marks=pytest.mark.gpu)])
def each_cupy(request):
    """As `any_cupy`, and with the kernels watched for races too."""
    if request.param == "gpu":
        yield importlib.import_module("cupy")
    else:
        with runners.without_a_gpu(_RUNNERS[request.param]) as stand_in:
            yield stand_in
