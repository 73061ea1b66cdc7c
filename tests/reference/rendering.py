"""Marching an occupancy grid, a step at a time."""

import numpy as np


def march(origin, direction, box, binaries, near, far, step_size, cone_angle):
    """The start and end of each step whose middle is in an occupied cell.

    Also how near any middle came to a cell's face, where rounding decides.
    """
    center, half = (box[3:] + box[:3]) / 2, (box[3:] - box[:3]) / 2
    origin, direction = (origin - center) / half, direction / half
    reach, shape = 2.0 ** (len(binaries) - 1), np.array(binaries.shape[1:])
    faces = np.sort([(-reach - origin) / direction, (reach - origin) / direction], axis=0)
    t, last, steps, margin = max(near, faces[0].max()), min(far, faces[1].min()), [], np.inf
    while True:
        end = t + max(step_size, cone_angle * t)
        margin = min(margin, abs((t + end) / 2 - last))
        if (t + end) / 2 >= last:
            return steps, margin
        point, level = origin + (t + end) / 2 * direction, 0
        while abs(point).max() > 1:
            point, level = point / 2, level + 1
        place = (point + 1) / 2 * shape
        margin = min(margin, abs(place - place.round()).min(), abs(abs(point).max() - 0.5))
        if binaries[(level, *place.astype(int))]:
            steps.append((t, end))
        t = end
