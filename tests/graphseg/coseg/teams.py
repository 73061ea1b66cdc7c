"""Generated pictures of players in two or three colors, some of whom overlap."""

import numpy as np
import skimage.data
from PIL import Image, ImageDraw

SHAPE, _FINE = (240, 360), 2
SKINS = (235, 190, 160), (190, 135, 95), (110, 70, 50)


def _player(rng, x, shirt):
    """An RGBA layer with one player, who differs from the others in pose, skin and shirt."""
    layer = Image.new("RGBA", (_FINE * SHAPE[1], _FINE * SHAPE[0]))
    draw, unit = ImageDraw.Draw(layer), _FINE * rng.uniform(11, 15)
    hip, skin = _FINE * (x + 1j * rng.uniform(115, 150)), SKINS[rng.integers(3)]

    def limb(start, end, width, color):
        ends = [(point.real, point.imag) for point in hip + unit * np.array([start, end])]
        draw.line(ends, color, round(width * unit))
        for end in ends:
            draw.circle(end, width * unit / 2, color)

    for side in (-1, 1):
        knee = side * rng.uniform(0.5, 1.2) + 2.4j
        foot = knee + rng.uniform(-0.8, 0.8) + 2.4j
        hand = side * rng.uniform(1.7, 2.8) - 1j * rng.uniform(0.3, 2)
        limb(knee, foot, 0.8, skin)
        limb(foot, foot + 0.5, 0.7, (25, 25, 25))
        limb(0.4 * side, knee, 1.2, (235, 235, 235))
        limb(side - 3.2j, hand, 0.7, skin)
        limb(side - 3.2j, (side - 3.2j + hand) / 2, 0.9, shirt)
    limb(-0.8j, -2.8j, 2.3, shirt)
    limb(-4.9j, -4.95j, 1.6, (50, 35, 25))
    limb(-4.5j, -4.6j, 1.4, skin)
    return np.asarray(layer.reduce(_FINE), float)


def match(count, shirts, seed=0):
    """Pictures in varying light; the masks of those who wear the first shirt; and the others'."""
    rng, scenes = np.random.default_rng(seed), []
    for _ in range(count):
        top, left = rng.integers(150, size=2)
        grass = skimage.data.grass()[top:, left:][: SHAPE[0], : SHAPE[1], None]
        picture, owners = (100 + 0.4 * grass) * (0.5, 0.9, 0.4), np.full(SHAPE, -1)
        teams = rng.permutation([0, 1, *rng.integers(len(shirts), size=2)])
        for x, team in zip(np.linspace(60, 300, 4) + rng.uniform(-22, 22, 4), teams, strict=True):
            layer = _player(rng, x, shirts[team])
            picture += layer[..., 3:] / 255 * (layer[..., :3] - picture)
            owners[layer[..., 3] > 127] = team
        picture = picture * rng.uniform(0.75, 1.05) + rng.normal(0, 3, picture.shape)
        scenes.append((picture.clip(0, 255).astype(np.uint8), owners == 0, owners > 0))
    return map(list, zip(*scenes, strict=True))
