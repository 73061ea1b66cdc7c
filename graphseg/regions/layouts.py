"""What `reduce_regions` and `paint` both need to know of their arguments."""

import sys

from ...core.arrays import is_tensor, shape_of
from ...core.typing import ArrayLike


def is_float_tensor(values: object) -> bool:
    return is_tensor(values) and values.is_floating_point()


def is_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def check_batch_axes(labels: ArrayLike, batched: bool | None, channel_axis: int | None) -> None:
    """Refuse a `channel_axis` that suits both a batch and a volume."""
    if batched is None and len(shape_of(labels)) == 3 and channel_axis in (1, -3):
        raise ValueError(
            "labels with 3 axes and channel_axis=1 may be a batch or a volume; "
            "pass batched=True or batched=False"
        )
