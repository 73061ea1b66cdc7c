"""`slic` of many small images of one shape, with no Python between them."""

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ...image.cpu.conversion import Conversion, convert_rows, plan_conversion
from ...image.cpu.planes import Planes, empty_planes, line_start
from ...image.cpu.smoothing import smooth_rows
from ...image.spec import NO_MASK, PICTURE_PULLS
from ...labels.cpu.runs import Runs, border_buffers, count_runs, overlap_buffer
from ...runtime.jit import kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...runtime.team import Member, lone_member, restart
from .connectivity import Workspace, connect, make_workspace, region_count
from .lockstep import LANES, Lanes, Plan, cluster_lanes, make_lanes
from .nearest import ROW_LANES


@kernel
def _fill_lanes(
    images: np.ndarray,
    mask: np.ndarray,
    ranges: np.ndarray,
    passes: int,
    planes: Planes,
    spare: Planes,
    how: Conversion,
    colors: np.ndarray,
) -> None:
    height, width, channels, first = planes.height, planes.width, planes.channels, signed(0)
    pulls = signed(PICTURE_PULLS), signed(PICTURE_PULLS), signed(PICTURE_PULLS)
    for lane in range(len(images)):
        convert_rows(images[lane], mask, ranges[lane], planes, how, first, height)
        for _ in range(passes):
            smooth_rows(planes, pulls, spare.values, first, height)
            planes, spare = spare, planes
        for row in range(height):
            for channel in range(channels):
                line, at = line_start(planes, row, channel), row * width * channels + channel
                for x in range(width):
                    target = (at + x * channels) * LANES + lane
                    colors[unsigned(target)] = planes.values[unsigned(line + x)]


@kernel
def _connect_lanes(
    lanes: Lanes,
    features: int,
    centers: np.ndarray,
    workspace: Workspace,
    pairs: np.ndarray,
    member: Member,
    given: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
) -> None:
    """`given` is a read-only view of `labels`, which is the type that the kernels are built for."""
    for lane in range(len(labels)):
        flat = labels[lane].reshape(labels[lane].size)
        for pixel in range(len(flat)):
            flat[unsigned(pixel)] = lanes.labels[unsigned(pixel * LANES + lane)]
        for cell in range(len(centers)):
            for feature in range(features):
                at = (cell * features + feature) * LANES + lane
                centers[unsigned(cell), unsigned(feature)] = lanes.centers[unsigned(at)]
        _, row_starts, borders = workspace.runs
        count_runs(given[lane], row_starts, borders, signed(0), len(borders))
        row_starts[0] = 0
        restart(member)
        connect(labels[lane], centers, workspace, pairs, member)
        counts[lane] = region_count(workspace)


@kernel
def _slic_groups(
    images: np.ndarray,
    mask: np.ndarray,
    ranges: np.ndarray,
    preparing: tuple[int, Planes, Planes, Conversion],
    plan: Plan,
    lanes: Lanes,
    connecting: tuple[int, np.ndarray, Workspace, np.ndarray, Member],
    given: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for group in range(start, stop):
        own = slice(group * LANES, (group + 1) * LANES)
        _fill_lanes(images[own], mask, ranges[own], *preparing, lanes.colors)
        cluster_lanes(plan, lanes)
        _connect_lanes(lanes, *connecting, given[own], labels[own], counts[own])


def slic_batch(
    images: np.ndarray, ranges: np.ndarray, lab: bool, passes: int, plan: Plan, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """The labels of read-only (N, 1, height, width, channels) images, and each one's count of them.

    `ranges` is (N, channels, 2): each image's value ranges.
    """
    shape = images.shape[1:]
    labels, counts = np.empty(images.shape[:4], np.int32), np.empty(len(images), np.int64)
    cells, features, pixels = len(plan.sources), shape[3] + 2, shape[1] * shape[2]

    def task(start: int, stop: int) -> None:
        planes, spare = empty_planes(shape, 2)
        preparing = passes, planes, spare, plan_conversion(planes, images.itemsize, lab)
        centers = np.zeros((cells, (features // ROW_LANES + 1) * ROW_LANES), np.float32)
        runs = Runs(np.empty(pixels + 1, np.int32), *border_buffers(shape[:3], behind=True))
        workspace = make_workspace(runs, 1, cells, [0])
        connecting = features, centers, workspace, overlap_buffer(runs, shape[2]), lone_member()
        working = preparing, plan, make_lanes(plan), connecting
        _slic_groups(
            images,
            NO_MASK,
            ranges,
            *working,
            as_readonly_contiguous(labels),
            labels,
            counts,
            start,
            stop,
        )

    work = len(images) * pixels * features * (8 + plan.iterations + 0.1 * passes)
    map_ranges(task, -(-len(images) // LANES), work, workers)
    return labels, counts
