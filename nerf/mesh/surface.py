"""A triangle mesh's geometry: its normals, pieces and holes, and its decimation."""

import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..scene.layout import normalize

_DECIMATING = threading.Lock()  # fast-simplification keeps its mesh in a global
_AGGRESSIVENESS = 5, 7, 10  # each is tried if the last left too many triangles
_DECIMATION_SIZE = 10  # its error thresholds are absolute
_LONG_RIM = 0.3  # of the longest; a shorter one is a hole's
_SAME_PLACE = 1e-6  # of the longest side


@dataclass(frozen=True, eq=False)
class Surface:
    """Vertices, and triangles that are counterclockwise from outside."""

    vertices: np.ndarray  # (n, 3) float32
    faces: np.ndarray  # (m, 3) int32

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The start and the end of each triangle's three edges."""
        return self.faces.ravel(), np.roll(self.faces, -1, axis=1).ravel()

    def area_vectors(self) -> np.ndarray:
        """Each triangle's normal, times its area."""
        a, b, c = self.vertices[self.faces.T].astype(float)
        return np.cross(b - a, c - a) / 2

    def normals(self, rounds: int) -> np.ndarray:
        """The vertices' unit normals, after so many rounds of smoothing."""
        sums = _sum_by(self.faces.ravel(), self.area_vectors().repeat(3, 0), len(self.vertices))
        return normalize(self.smooth(sums, rounds)).astype(np.float32)

    @cached_property
    def _averaging(self) -> csr_array:
        own = np.arange(len(self.vertices), dtype=np.int32)
        starts, ends = self.edges()
        links = _graph(np.r_[starts, ends, own], np.r_[ends, starts, own], len(own))
        counts = np.diff(links.indptr)
        links.data = np.repeat(1 / counts, counts).astype(np.float32)
        return links

    def smooth(self, values: np.ndarray, rounds: int) -> np.ndarray:
        """Replace each vertex's row by the mean of its own and its neighbors', so many times."""
        for _ in range(rounds):
            values = self._averaging @ values
        return values

    def moved(self, vertices: np.ndarray) -> "Surface":
        """The same triangles between other places."""
        other = Surface(vertices, self.faces)
        vars(other)["_averaging"] = self._averaging
        return other

    def only(self, is_kept: np.ndarray) -> "Surface":
        """The flagged or numbered triangles, with the vertices that they use."""
        used, faces = np.unique(self.faces[is_kept], return_inverse=True)
        return Surface(self.vertices[used], faces.reshape(-1, 3).astype(np.int32))


def _graph(starts: np.ndarray, ends: np.ndarray, size: int) -> csr_array:
    return coo_array((np.ones(len(starts), np.int32), (starts, ends)), (size, size)).tocsr()


def _sum_by(groups: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column, count) for column in rows.T])


def _components(starts: np.ndarray, ends: np.ndarray, size: int) -> np.ndarray:
    return connected_components(_graph(starts, ends, size), directed=False)[1]


def without_floaters(surface: Surface, min_share: float) -> Surface:
    """The connected pieces that have at least this share of the largest one's triangles."""
    pieces = _components(*surface.edges(), len(surface.vertices))[surface.faces[:, 0]]
    sizes = np.bincount(pieces)
    return surface.only(sizes[pieces] >= min_share * sizes.max(initial=0))


def _rims(surface: Surface) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The edges that no triangle runs along the other way: their starts, ends and loops."""
    size, (starts, ends) = len(surface.vertices), surface.edges()
    if len(starts):
        is_rim = _graph(starts, ends, size)[ends, starts] == 0
        starts, ends = starts[is_rim], ends[is_rim]
    return starts, ends, _components(starts, ends, size)[starts]


def reaching_rim(surface: Surface, flags: np.ndarray) -> np.ndarray:
    """Those of the flagged vertices that a path of flagged ones joins to a long rim."""
    rim, _, loops = _rims(surface)
    lengths = np.bincount(loops)
    outer = rim[lengths[loops] >= _LONG_RIM * lengths.max(initial=0)]
    starts, ends = surface.edges()
    is_inner = flags[starts] & flags[ends]
    patches = _components(starts[is_inner], ends[is_inner], len(flags))
    return flags & np.isin(patches, patches[outer])


def _pinched_vertices(surface: Surface) -> np.ndarray:
    """Flag the vertices whose triangles form no single fan, or that share a place."""
    size, (starts, ends) = len(surface.vertices), surface.edges()
    counts = _graph(starts, ends, size)
    numbers = coo_array((np.arange(len(starts)) + 1, (starts, ends)), (size, size)).tocsr()
    twins = numbers[ends, starts] - 1
    # An edge and the one that follows its twin leave the same vertex, in neighboring triangles.
    has_twin = counts[ends, starts] == 1
    following = twins - twins % 3 + (twins + 1) % 3
    fans = _components(np.flatnonzero(has_twin), following[has_twin], len(starts))
    fans_around = np.bincount(starts[np.unique(fans, return_index=True)[1]], minlength=size)
    is_pinched = fans_around > 1
    is_pinched[starts[(counts[starts, ends] > 1) | (starts == ends)]] = True
    # A reader of STL joins the vertices that share a place.
    radius = _SAME_PLACE * np.ptp(surface.vertices, axis=0).max()
    is_pinched[KDTree(surface.vertices).query_pairs(radius, output_type="ndarray")] = True
    return is_pinched


def as_manifold(surface: Surface) -> Surface:
    """Cut away the triangles around pinched vertices, so that every hole has a simple rim."""
    while len(surface.faces) and (is_pinched := _pinched_vertices(surface)).any():
        surface = surface.only(~is_pinched[surface.faces].any(axis=1))
    return surface


def fill_holes(surface: Surface, max_edges: float = np.inf) -> Surface:
    """Close each hole of a manifold whose rim has at most so many edges, with a fan."""
    size, (starts, ends, loops) = len(surface.vertices), _rims(surface)
    is_small = np.bincount(loops)[loops] <= max_edges
    starts, ends = starts[is_small], ends[is_small]
    _, holes, counts = np.unique(loops[is_small], return_inverse=True, return_counts=True)
    centers = _sum_by(holes, surface.vertices[starts], len(counts)) / counts[:, None]
    return Surface(
        np.concatenate([surface.vertices, centers], dtype=np.float32),
        np.concatenate([surface.faces, np.column_stack([ends, starts, size + holes])], dtype="i4"),
    )


def decimate(surface: Surface, count: int) -> Surface:
    """Collapse edges by their quadric error, down to this many triangles."""
    from fast_simplification import simplify

    scale = _DECIMATION_SIZE / np.ptp(surface.vertices, axis=0).max()
    vertices, faces = scale * surface.vertices.astype(float), surface.faces
    for aggressiveness in _AGGRESSIVENESS:
        if len(faces) > count:
            with _DECIMATING:
                vertices, faces = simplify(vertices, faces, target_count=count, agg=aggressiveness)
    return Surface((vertices / scale).astype(np.float32), faces.astype(np.int32))


def watertight(surface: Surface) -> Surface:
    """The largest piece, mended so that each edge joins exactly two triangles."""
    return fill_holes(without_floaters(as_manifold(surface), 1))
