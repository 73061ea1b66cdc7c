"""Packs a grid's values for sharing: quantized, differenced from node to node, and deflated."""

import zlib

import numpy as np

from ....kernels.voxel.spec import DENSITY_LANE, MAX_VALUE, VALUE_LANES
from ...scene.geometry import Arrays, saved_array

_LOGIT_STEP, _LOG_DENSITY_STEP = 1 / 24, 1 / 12
_MIN_STEP = MAX_VALUE / 2**14  # so that a value fits 16 bits; differences wrap around


def pack_values(values: np.ndarray, sizes: np.ndarray) -> dict[str, object]:
    """The arrays that stand for (rows, 16) values. `sizes` is what multiplies each lane."""
    steps = np.where(
        np.arange(16) == DENSITY_LANE, _LOG_DENSITY_STEP, _LOGIT_STEP / sizes.clip(0.5)
    )
    steps = steps[list(VALUE_LANES)].clip(_MIN_STEP).astype(np.float32)
    deflate, parts = zlib.compressobj(strategy=zlib.Z_RLE), []
    for lane, step in zip(VALUE_LANES, steps, strict=True):
        differences = np.diff(np.rint(values[:, lane] / step).astype(np.int16), prepend=np.int16(0))
        zigzag = (differences << 1 ^ differences >> 15).astype("<i2")
        parts.append(deflate.compress(zigzag.view(np.uint8).reshape(-1, 2).T.tobytes()))
    packed = np.frombuffer(b"".join([*parts, deflate.flush()]), np.uint8)
    return {"packed_values": packed, "value_steps": steps}


def unpack_values(arrays: Arrays, values: np.ndarray) -> None:
    """Fill the (rows, 16) values from what `pack_values` gave."""
    steps = saved_array(arrays, "value_steps", np.zeros(len(VALUE_LANES), np.float32))
    size = 2 * len(VALUE_LANES) * len(values)
    try:
        content = zlib.decompressobj().decompress(arrays["packed_values"].tobytes(), size + 1)
    except zlib.error:
        content = b""
    if len(content) != size or not steps.all():
        raise ValueError("the field is damaged: its values do not fit its grid")
    planes = np.frombuffer(content, np.uint8).reshape(len(VALUE_LANES), 2, -1)
    for lane, step, (low, high) in zip(VALUE_LANES, steps, planes, strict=True):
        zigzag = high.astype(np.int32) << 8 | low
        values[:, lane] = (zigzag >> 1 ^ -(zigzag & 1)).cumsum(dtype=np.int16) * step
