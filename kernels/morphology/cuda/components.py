"""Extends connected components from faces to edges and corners."""

from ....core.typing import DeviceArray
from ...labels.cuda.union_find import unite
from ...runtime.launch import Tiles, i32, kernel, launch_tiles, locate, this_tile, tile_places, u32

_STEPS_BEHIND = 13  # of the 27 steps in raster order, those before the center
_STEPS_IN_PLANE = 4


@kernel
def _join_diagonals(
    labels: DeviceArray, of_pixel: DeviceArray, parents: DeviceArray, most: int, tiles: Tiles
) -> None:
    tile = this_tile(tiles)
    for place in tile_places(tile):
        row, column, pixel = locate(tiles, tile, place)
        if column >= tile.columns or labels[pixel] < 0:
            continue
        for step in range(0 if tile.z else _STEPS_BEHIND - _STEPS_IN_PLANE, _STEPS_BEHIND):
            dz = i32(-1 if step < 9 else 0)
            dy = i32(u32(step) % u32(9) // u32(3)) - 1
            dx = i32(u32(step) % u32(3)) - 1
            y, x = tile.top + row + dy, tile.left + column + dx
            is_neighbor = 1 < abs(dz) + abs(dy) + abs(dx) <= most
            if is_neighbor and 0 <= y < tiles.height and 0 <= x < tiles.width:
                other = u32(i32(pixel) + (dz * tiles.height + dy) * tiles.width + dx)
                if labels[other] == labels[pixel] and of_pixel[other] != of_pixel[pixel]:
                    unite(parents, of_pixel[pixel], of_pixel[other])


def join_diagonals(
    labels: DeviceArray, of_pixel: DeviceArray, parents: DeviceArray, connectivity: int
) -> None:
    """Unite the pieces of `find_pieces` whose equal labels are steps along so many axes apart."""
    flat = labels.reshape(-1), of_pixel.reshape(-1)
    launch_tiles(_join_diagonals, labels.shape, *flat, parents, connectivity)
