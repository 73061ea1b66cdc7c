"""The constants and layouts that the rendering kernels share with their torch twins.

Samples are packed: ray r owns those from `firsts[r]` up to `firsts[r + 1]`, nearest first.
"""

OPAQUE = 1e4  # optical depth; keeps infinite densities out of sums and gradients
DENSITY_HEADROOM = 0.8  # densities stop at this power of the largest float, so gradients fit
MIN_OPACITY = 1e-6  # a ray's depth is divided by at least this

# A ray's steps, in the units of a grid's finest box, which runs from -1 to 1: its origin and
# direction; the t of its first step; and how many steps have one length before they start to grow.
ORIGIN, DIRECTION, FIRST_T, EVEN_STEPS, MARCH_COLUMNS = 0, 3, 6, 7, 8
