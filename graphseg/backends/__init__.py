"""The places where work runs: one `Backend` each, and the one function that chooses among them."""

from ...core.arrays import is_dask
from ...core.devices import choose_device
from ...core.threads import check_workers
from .base import Backend
from .cpu.backend import CpuBackend


def get_memory_backend(
    given: object, workers: int | None = 1, device: str | None = None
) -> Backend:
    """The backend of the device that holds `given`; or, for host data, of `device`."""
    threads = check_workers(workers)
    if (chosen := choose_device(device, given)) == "cpu":
        return CpuBackend(threads)
    from .cuda.backend import CudaBackend  # it imports numba-cuda

    return CudaBackend(given, chosen)


def get_backend(given: object, workers: int | None = 1, beside: object = None) -> Backend:
    """The same, but the tiled backend if `given` or an array `beside` it is a Dask array."""
    if not (is_dask(given) or is_dask(beside)):
        return get_memory_backend(given, workers)
    from .tiled.backend import TiledBackend  # it imports Dask

    return TiledBackend(check_workers(workers))
