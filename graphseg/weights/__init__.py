"""The weights by which GHS merges regions. To add one, write a `Weight` and list it here."""

from .base import Weight
from .boundary import Boundary
from .color import Color
from .contrast import Contrast
from .function import UserWeight, WeightFunction
from .ward import Ward

WEIGHTS: dict[str, Weight] = {
    "contrast": Contrast(),
    "ward": Ward(),
    "color": Color(),
    "boundary": Boundary(),
}


def find_weight(given: str | WeightFunction) -> Weight:
    """The weight of that name, or one that calls a user's function."""
    return WEIGHTS[given] if isinstance(given, str) else UserWeight(given)


def default_weight(is_photograph: bool, is_volume: bool) -> Weight:
    return WEIGHTS["contrast" if is_photograph and not is_volume else "ward"]
