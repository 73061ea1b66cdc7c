"""Choosing a device, and starting a kernel."""

import contextlib
import ctypes
import re
import subprocess
import sys
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch

import smalti
from smalti.cli import info
from smalti.core import devices
from tests.gpu import runners, stand_in


@pytest.fixture
def one_gpu():
    with runners.without_a_gpu(runners.run_serially) as cupy:
        yield cupy


def test_device_names(one_gpu):
    assert [devices.check_device(name) for name in ("cpu", "cuda")] == ["cpu", "cuda:0"]
    for name, message in [("gpu", "must be"), ("cuda:-1", "must be"), ("cuda:1", "last GPU")]:
        with pytest.raises(ValueError, match=message):
            devices.check_device(name)


def test_an_absent_gpu_is_an_error_that_names_the_remedy(one_gpu, monkeypatch):
    one_gpu.cuda.runtime.getDeviceCount = mock.Mock(side_effect=RuntimeError("cudaErrorNoDevice"))
    with pytest.raises(ValueError, match=r"no GPU \(cudaErrorNoDevice\); use 'cpu'"):
        smalti.process_batch(np.ones((1, 4, 4)), device="cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ModuleNotFoundError, match="cuda12"):
        smalti.process_batch(np.ones((1, 4, 4)), device="cuda")
    assert "cuda12" in dict(info.describe())["cuda"]


def test_arrays_of_another_library_or_gpu_are_refused(one_gpu):
    with pytest.raises(TypeError, match="from_dlpack"):
        smalti.slic(SimpleNamespace(__cuda_array_interface__={}))
    labels, image = one_gpu.zeros((2, 2), int), one_gpu.zeros((2, 2))
    image.device = SimpleNamespace(id=1)
    with pytest.raises(ValueError, match="image is on 'cuda:1'"):
        smalti.region_graph(labels, image)


class CudaTensor(torch.Tensor):
    is_cuda, device = True, "cuda:0"


@pytest.mark.parametrize("pointer", [0, 77])
def test_a_tensor_is_worked_on_in_torch_s_stream(one_gpu, monkeypatch, pointer):
    streams = []

    @contextlib.contextmanager
    def stream(at):
        streams.append(at)
        yield
        streams.append("left")

    one_gpu.cuda.Stream = SimpleNamespace(null=stream(0))
    one_gpu.cuda.Stream.from_external = lambda given: stream(given.__cuda_stream__()[1])
    one_gpu.from_dlpack = lambda tensor: streams.append("read") or one_gpu.asarray(tensor.numpy())
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=pointer)
    )
    monkeypatch.setattr(torch, "from_dlpack", lambda array: torch.tensor(array.values))
    image = torch.tensor([[0, 0, 9, 9.0]], dtype=torch.bfloat16, requires_grad=True)
    labels = smalti.slic(image.as_subclass(CudaTensor), 2)
    assert streams == [pointer, "read", "left"]
    assert torch.equal(labels, torch.tensor([[0, 0, 1, 1]], dtype=torch.int32))


def test_info_shows_devices_versions_and_threads(one_gpu, monkeypatch, capsys):
    card = {"name": b"A card", "major": 9, "minor": 0, "totalGlobalMem": 80 * 2**30}
    vars(one_gpu.cuda.runtime).update(
        driverGetVersion=lambda: 13000,
        runtimeGetVersion=lambda: 12090,
        getDeviceProperties=lambda number: card,
    )
    monkeypatch.setenv("SMALTI_WORKERS", "7")
    info.run()
    shown = capsys.readouterr().out
    for fact in (f"numpy {np.__version__}", "7 (SMALTI", "runtime 12.9", "A card, sm_90, 80 GiB"):
        assert fact in shown


def test_cpu_calls_load_no_gpu_library():
    program = """if True:
        import sys, smalti
        smalti.laplacian_basis(smalti.region_graph(smalti.paint([[0, 1]], [1, 0])), 1)
        assert not {"cupy", "numba.cuda"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", program], check=True)


class _Mixed(NamedTuple):
    rows: object
    scale: object
    flag: object


def _takes_every_kind(table, mixed, count, share, tiles):
    table[0, 0, count] = mixed.rows[tiles.width] * mixed.scale + mixed.flag + share


def test_a_launch_gives_the_driver_what_numba_s_dispatcher_would(monkeypatch):
    """Both run as far as the call that needs a driver. Neither waits for the stream."""
    cuda = pytest.importorskip("numba.cuda")
    from cuda.core._kernel_arg_handler import ParamHolder
    from numba.cuda import dispatcher
    from numba.cuda.cudadrv import devices as contexts
    from numba.cuda.cudadrv import driver

    from smalti.kernels.runtime import launch

    context, started, loaded = mock.Mock(), mock.Mock(), mock.Mock()
    context.create_external_stream = lambda at: driver.Context.create_external_stream(None, at)
    card = context.device = SimpleNamespace(compute_capability=(9, 0))
    interface = property(lambda array: array.values.__array_interface__ | {"stream": 77})
    for owner, name, value in [
        (contexts._runtime, "ensure_context", contextlib.nullcontext),
        (contexts._runtime, "get_or_create_context", lambda number: context),
        (dispatcher, "get_current_device", lambda: card),
        (dispatcher, "launch", started),
        (launch.core, "launch", started),
        (dispatcher._Kernel, "bind", lambda kernel: None),
        (cuda.codegen.CUDACodeLibrary, "get_cufunc", lambda library: loaded(library)),
        (driver.Stream, "synchronize", mock.Mock(side_effect=AssertionError("waited"))),
        (stand_in.Array, "__cuda_array_interface__", interface),
    ]:
        monkeypatch.setattr(owner, name, value)
    monkeypatch.setitem(sys.modules, "cupy", cupy := stand_in.modules()["cupy"])
    cupy.cuda.get_current_stream = lambda: SimpleNamespace(ptr=77)
    kernel, shape = cuda.jit(_takes_every_kind), (2, 3, 1080, 1921)
    tiles = launch.Tiles(*map(np.int32, (*shape, 0, 0, 0)))

    def sent():
        (stream, config, function, *words), (library,) = started.call_args[0], loaded.call_args[0]
        widths = re.findall(r"\.param \.[usfb](\d+) ", library.get_asm_str(cc=(9, 0)))
        holder = ParamHolder(words)
        places = (ctypes.c_void_p * len(words)).from_address(holder.ptr)
        held = [
            ctypes.string_at(at, int(bits) // 8) for at, bits in zip(places, widths, strict=True)
        ]
        return int(stream.handle), config.grid, config.block, function, library, held

    for dtype, flag in [(np.uint8, True), (float, np.True_), (np.uint8, False)]:
        mixed = _Mixed(cupy.zeros(9, dtype)[2:], np.float32(0.3), flag)
        arguments = cupy.zeros((2, 1, 5), np.int16), mixed, -(2**40), 0.7
        launch.launch_tiles(kernel, shape, *arguments)
        ours, configured = sent(), kernel[(61, 34, 6), 256, cuda.external_stream(77)]
        configured(*map(launch._for_numba, arguments), tiles)
        assert ours == sent() and ours[0] == 77
    with pytest.raises(ValueError, match="contiguous"):
        launch.launch_tiles(kernel, shape, arguments[0][..., ::2], *arguments[1:])


@pytest.mark.parametrize("shape", [(1, 1, 5, 5), (3, 50_000, 2, 2), (1, 1, 2**22 + 1, 1)], ids=str)
def test_the_grids_of_a_launch_cover_each_tile_once_within_cuda_s_limits(monkeypatch, shape):
    pytest.importorskip("numba_cuda")
    from smalti.kernels.runtime import launch

    covered = np.zeros((shape[0] * shape[1], -(-shape[2] // launch.TILE)), int)

    def start(_, grid, arguments):
        assert max(grid[1:]) < 2**16
        plane, row = arguments[-1].plane, arguments[-1].top // launch.TILE
        assert plane + grid[2] <= len(covered) and row + grid[1] <= covered.shape[1]
        covered[plane : plane + grid[2], row : row + grid[1]] += 1

    monkeypatch.setattr(launch, "_start", start)
    launch.launch_tiles(None, shape)
    assert (covered == 1).all()
    with pytest.raises(ValueError, match="use the CPU"):
        launch.launch_tiles(None, (2**31, *shape[1:]))
