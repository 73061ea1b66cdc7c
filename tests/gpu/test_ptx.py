"""Every CUDA kernel compiles for real GPUs, with the types that its driver passes, as intended."""

import importlib
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import smalti
from smalti import nerf
from tests.gpu import races, runners

pytest.importorskip("numba_cuda")

from numba.cuda.compiler import _compile_pyfunc_with_fixup
from numba.cuda.typing.typeof import typeof

from smalti.kernels.ghs.cuda import boruvka
from smalti.kernels.linkage.cuda import reciprocal

CAPABILITIES = (7, 5), (9, 0)
# Most GPUs do float64 at a thirtieth of the speed. For an 8-bit image, the only kernels on tiles
# that use it are those whose results are float64 sums or extremes.
FLOAT64_ON_TILES = "_sum _sum_across _extreme _add_pairs _add_steps"
# These visit every sample or contact, and are held to the same rules as the kernels on tiles.
LIKE_TILES = "_assign_samples _move_centers _join_seams _measure _choose _follow _number_pieces"
SHARED_MEMORY = "_extremes _convert _assign_pixels _label_tiles _median_details"
MAX_SHARED_BYTES = 2**16 // 3  # so that three blocks fit one multiprocessor of sm_75


def kernels():
    """Every CUDA kernel in the checkout, as a test's parameter."""
    root = Path(__file__).parents[2] / "kernels"
    for path in sorted(root.glob("*/cuda/[!_]*.py")):
        subject = path.parents[1].name
        module = importlib.import_module(f"smalti.kernels.{subject}.cuda.{path.stem}")
        for value in vars(module).values():
            is_own = runners.is_jitted(value) and value.__module__ == module.__name__
            if is_own and not value.targetoptions["device"]:
                yield pytest.param(value, id=f"{subject}.{path.stem}.{value.__name__}")


def test_the_lists_name_real_kernels():
    listed = f"{FLOAT64_ON_TILES} {LIKE_TILES} {SHARED_MEMORY}".split()
    assert set(listed) <= {found.values[0].__name__ for found in kernels()}


def run_every_image_kernel(cupy, patch):
    image = cupy.asarray(np.random.default_rng(0).integers(0, 255, (9, 9, 3), np.uint8))
    patch.setattr(boruvka, "_EDGES_PER_BLOCK", 2)
    patch.setattr(reciprocal, "MIN_EDGES", 0)
    patch.setattr("smalti.kernels.slic.cuda.connectivity._CONTACTS_FOR_ONE_BLOCK", 1)
    labels = smalti.segment(image, n_segments=6, weight="contrast", scale=0, mask=np.eye(9) == 0)
    smalti.agglomerate(smalti.region_graph(labels, boundary=image[..., 0]))
    smalti.slic(image.astype(np.float32), 4, max_num_iter=0)
    smalti.connected_components(labels, 2)
    smalti.watershed(image[..., 0])
    smalti.watershed(image[..., 0].astype(np.float32), labels)
    for dtype in (np.uint8, np.float32):
        smalti.reduce_regions(labels, image.astype(dtype), statistic="max")
    smalti.reduce_regions(labels, image[:3, :3].astype(np.float32), channel_axis=-1)


@pytest.fixture(scope="module")
def signatures():
    """What the drivers pass to each kernel, first for 8-bit images."""
    seen = {}

    def note(kernel, arguments):
        seen.setdefault(kernel, {})[tuple(map(typeof, arguments))] = None

    def note_and_run(kernel, arguments):
        note(kernel, arguments)
        races.run_watched(kernel, arguments)

    with runners.without_a_gpu(note):  # in one step, no size depends on what a kernel wrote
        scene = nerf.generated_scene(views=8, size=8)
        nerf.fit(scene, steps=1, device="cuda").render(scene.test[0].camera)
    with runners.without_a_gpu(note_and_run) as cupy, pytest.MonkeyPatch.context() as patch:
        run_every_image_kernel(cupy, patch)
    return seen


def check_no_fused_products(ptx):
    """The assembler may fuse any product that does not state its rounding."""
    assert "mul.rn.f32" in ptx
    assert not re.findall(r"fma\.\S*f32|mul\.f32", ptx)


def check_design(name, ptx, is_on_tiles):
    if is_on_tiles:
        assert "%ctaid.y" in ptx and "%ctaid.z" in ptx
    if is_on_tiles or name in LIKE_TILES.split():
        assert not re.findall(r"(?:div|rem)\.[su]64", ptx)
        assert name in FLOAT64_ON_TILES.split() or not re.findall(r"\S*\.f64\S*", ptx)
        assert "ld.local" not in ptx  # as for a tuple whose index is not a constant
    assert (name == "_rounds") == (".minnctapersm 3" in ptx)
    if name in SHARED_MEMORY.split():
        sizes = re.findall(r"\.shared .*\[(\d+)\];", ptx)
        assert 0 < sum(map(int, sizes)) <= MAX_SHARED_BYTES
        assert "ld.shared" in ptx and "st.shared" in ptx and "bar.sync" in ptx


def check_field_design(name, ptx):
    assert not re.findall(r"\S*\.f64\S*|ld\.local", ptx)
    sizes = re.findall(r"\.shared .*\[(\d+)\];", ptx)
    assert sum(map(int, sizes)) <= 2**15  # so that two blocks fit one multiprocessor of sm_75
    if name in ("render_rays", "trace_gradients"):
        assert sizes and not re.findall(r"(?:div|rem)\.[su]64", ptx)
    assert (name == "trace_gradients") == bool(re.search(r"(red|atom)\.global\.add\.f32", ptx))


@pytest.mark.parametrize("kernel", list(kernels()))
def test_kernel_compiles(signatures, kernel, monkeypatch):
    # Numba asks the GPU for its capability when it meets a device function.
    card = SimpleNamespace(compute_capability=CAPABILITIES[0])
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    options = {"cc": CAPABILITIES[0], "launch_bounds": kernel.targetoptions["launch_bounds"]}
    for number, signature in enumerate(signatures[kernel]):
        # `compile_ptx` would repeat Numba's half of the work for each capability.
        library = _compile_pyfunc_with_fixup(
            kernel.py_func, signature, abi="numba", device=False, **options
        )[0]
        assert library.get_cubin(cc=CAPABILITIES[-1]).code.startswith(b"\x7fELF")
        for capability in CAPABILITIES:
            ptx = library.get_asm_str(cc=capability)
            assert ".target sm_{}{}".format(*capability) in ptx and ".entry" in ptx
            assert "ld.global.nc" not in ptx  # a read through that cache would miss a write
            if kernel.__module__.endswith("slic.cuda.clustering"):
                check_no_fused_products(ptx)
            if ".voxel." in kernel.__module__:
                check_field_design(kernel.__name__, ptx)
            elif number == 0:
                check_design(kernel.__name__, ptx, str(signature[-1]).startswith("Tiles"))


def test_kernels_compile_with_no_row_stack_and_leave_numpy_as_it_was():
    """NumPy 2.5 removed `row_stack`, so an older one is made to lack it too."""
    program = """if True:
        import numpy as np
        from numba import njit

        njit(lambda: 0)()  # Numba's own registries follow NumPy's version, not its names
        vars(np).pop("row_stack", None)
        from numba import cuda
        from smalti.kernels.runtime import launch

        def fill(out):
            out[0] = 1

        assert ".entry" in cuda.compile_ptx(fill, "void(int32[::1])", cc=(9, 0))[0]
        assert not hasattr(np, "row_stack")
    """
    subprocess.run([sys.executable, "-c", program], check=True)
