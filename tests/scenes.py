"""Generated stand-ins for satellite and microscope images."""

import numpy as np
import scipy.ndimage


def land_cover(shape, seed=0):
    """Five bands in unlike units, and the parcels, which are about 40 pixels wide."""
    rng = np.random.default_rng(seed)
    is_seed = rng.random(shape) < 1 / 1600
    nearest = scipy.ndimage.distance_transform_edt(~is_seed, return_indices=True)[1]
    parcels = (is_seed.cumsum().reshape(shape) - 1)[tuple(nearest)]
    values = rng.random((parcels.max() + 1, 5))[parcels] + rng.normal(0, 0.03, (*shape, 5))
    return values * [0.1, 0.3, 0.5, 9000, 12] + [0, 0, 0, 6000, 290], parcels


def cells():
    """12-bit fluorescence with dim nuclei in its last channel, and the nuclei's labels."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:300, :400]
    image, nuclei = np.full((300, 400, 3), 200.0), np.zeros((300, 400), int)
    for number, (row, column) in enumerate([(70, 80), (90, 290), (220, 130), (230, 320)], 1):
        distances = np.hypot(y - row, x - column)
        nuclei[distances < 24] = number
        for channel, (gain, blur) in enumerate([(3000, 1.5), (1500, 3)]):
            fibers = scipy.ndimage.gaussian_filter(rng.normal(size=y.shape), blur)
            is_lit = (distances > 30) & (distances < 55) & (fibers > fibers.std())
            image[is_lit, channel] += gain
    image[nuclei > 0, 2] += 300
    return rng.poisson(image).astype(np.uint16), nuclei
