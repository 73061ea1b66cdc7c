import pytest

from smalti.coseg.features import deep

_TOKENS = {}


@pytest.fixture(params=["classic", "dinov2"])
def features(request):
    if request.param == "dinov2":
        try:
            deep.DeepExtractor(deep.DEFAULT_MODEL)
        except OSError as error:
            pytest.skip(str(error))
    return request.param


@pytest.fixture
def one_pass_each(monkeypatch):
    """Run the network once on each picture, however many tests show it."""
    forward = deep.DeepExtractor._forward

    def remembered(extractor, batch):
        if (key := batch.tobytes()) not in _TOKENS:
            _TOKENS[key] = forward(extractor, batch)
        return _TOKENS[key]

    monkeypatch.setattr(deep.DeepExtractor, "_forward", remembered)
