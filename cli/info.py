"""`smalti info`: the devices, versions and threads in use."""

import os
import platform
from importlib import metadata

_PACKAGES = (
    "smalti numpy scipy numba llvmlite torch transformers distributed "
    "numba-cuda cupy cupy-cuda12x cupy-cuda13x"
)


def _versions() -> list[str]:
    found = [f"Python {platform.python_version()}"]
    for name in _PACKAGES.split():
        if installed := next(iter(metadata.distributions(name=name)), None):
            found.append(f"{name} {installed.version}")
    return found


def _gpus() -> list[tuple[str, str]]:
    """Rows for the CUDA driver and each GPU, or one that says why there is none."""
    from ..core.devices import check_device, import_cupy

    try:
        check_device("cuda")
    except (ImportError, ValueError) as error:
        return [("cuda", f"not available: {error}")]
    runtime = import_cupy().cuda.runtime
    driver, library = (
        f"{version // 1000}.{version % 1000 // 10}"
        for version in (runtime.driverGetVersion(), runtime.runtimeGetVersion())
    )
    rows = [("cuda", f"driver {driver}, runtime {library}")]
    for number in range(runtime.getDeviceCount()):
        card = runtime.getDeviceProperties(number)
        about = f"sm_{card['major']}{card['minor']}, {card['totalGlobalMem'] / 2**30:.0f} GiB"
        rows.append((f"cuda:{number}", f"{card['name'].decode()}, {about}"))
    return rows


def describe() -> list[tuple[str, str]]:
    """The rows that `smalti info` prints, as (subject, facts)."""
    from llvmlite.binding import get_host_cpu_name

    from ..core.threads import default_workers
    from ..kernels.runtime.cache import cache_folder, packaged_folders

    origin = "SMALTI_WORKERS" if os.environ.get("SMALTI_WORKERS", "").strip() else "usable cores"
    built_for = [folder.name.rpartition("-")[0] for folder in packaged_folders()]
    kernels = f"built in for {built_for[0]}" if built_for else "compiled on first use"
    return [
        ("versions", ", ".join(_versions())),
        ("cpu", f"{get_host_cpu_name()} ({platform.machine()}), {os.cpu_count()} cores"),
        ("kernels", f"{kernels}; the cache is {cache_folder()}"),
        ("threads", f"{default_workers()} ({origin})"),
        *_gpus(),
    ]


def run() -> None:
    """Show the devices, versions and threads in use."""
    from .console import say  # on use: the GPU check calls `describe` where rich may be missing

    for subject, facts in describe():
        say(f"{subject:9} {facts}")
