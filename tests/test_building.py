"""Wheels with compiled kernels, editable installs, and the kernel cache."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile

import pytest
from numba.core.codegen import get_host_cpu_features

from smalti.kernels.runtime.building import common_entries
from smalti.kernels.runtime.cache import KERNELS
from smalti.kernels.runtime.signatures import decode_all, encode
from smalti.kernels.runtime.targets import LEVELS, supported_levels
from tests.test_package import ROOT, python

IS_X86 = platform.machine() in ("x86_64", "AMD64")
SOURCES = {
    "app": "smalti",
    "cli": "smalti/cli",
    "core": "smalti/core",
    "coseg": "smalti/coseg",
    "pipelines": "smalti/pipelines",
    "jobs": "smalti/jobs",
    "files": "smalti/files",
    "graphseg": "smalti/graphseg",
    "kernels": "smalti/kernels",
    "nerf": "smalti/nerf",
    "plugin": "smalti/plugin",
}


def copy_source(target):
    for folder in [*SOURCES, "tools"]:
        shutil.copytree(
            ROOT / folder, target / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, target)


@pytest.fixture(scope="module")
def editable(tmp_path_factory):
    """A copy of the checkout, and a function that runs a program on its editable install."""
    work = tmp_path_factory.mktemp("editable")
    copy_source(source := work / "source")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--target", work / "site", "-e", source], check=True)
    # Python reads .pth files only in its own site folders.
    search = next(work.glob("site/*.pth")).read_text().strip()
    settings = {
        "PYTHONPATH": search,
        "NUMBA_CACHE_DIR": str(work / "cache"),
        "PYTHONDONTWRITEBYTECODE": "1",  # bytecode misses an edit made within the same second
    }
    return source, lambda program: python(program, cwd=work, env=os.environ | settings)


needs_links = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")


@needs_links
def test_a_new_file_needs_no_reinstall(editable):
    source, run = editable
    (source / "graphseg/added").mkdir()
    (source / "graphseg/added/module.py").write_text("ANSWER = 42")
    assert run("from smalti.graphseg.added.module import ANSWER; print(ANSWER)") == "42"


@needs_links
def test_an_edited_helper_recompiles_its_callers_and_spares_other_subjects(editable):
    source, run = editable

    def write(name, decorator, result, imports=""):
        (path := source / "kernels" / f"{name}.py").parent.mkdir(exist_ok=True)
        head = f"from smalti.kernels.runtime.jit import {decorator}\n{imports}"
        path.write_text(f"{head}\n@{decorator}\ndef {path.stem}(): return {result}")

    write("first/inner", "helper", "1")
    write("first/outer", "helper", "inner()", "from .inner import inner")
    write("first/caller", "kernel", "outer()", "from smalti.kernels.first.outer import outer")
    write("second/other", "kernel", "7")
    program = """if True:
        from smalti.kernels.first.caller import caller
        from smalti.kernels.second.other import other
        for kernel in (caller, other):
            print(kernel(), "cached" if kernel.stats.cache_hits else "compiled")
    """
    assert run(program).splitlines() == ["1 compiled", "7 compiled"]
    write("first/inner", "helper", "2")
    assert run(program).splitlines() == ["2 compiled", "7 cached"]
    write("second/user", "kernel", "other() + 1", "from .other import other")
    program += "    from smalti.kernels.second.user import user; print(user())"
    assert run(program).splitlines() == ["2 cached", "7 cached", "8"]


@pytest.fixture(scope="module")
def unpacked_wheel(tmp_path_factory):
    """A wheel as `make dist` builds it, with the kernels of `DisjointSet` alone."""
    work = tmp_path_factory.mktemp("wheel")
    copy_source(work / "source")
    listed = work / "source/kernels/runtime/common.jsonl"
    lines = listed.read_text("utf-8").splitlines(keepends=True)
    listed.write_text("".join(line for line in lines if ".union_find." in line), "utf-8")
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation"]
    settings = os.environ | {"SMALTI_TARGETS": " ".join(LEVELS) if IS_X86 else "host"}
    subprocess.run([*build, "-w", work, work / "source"], check=True, env=settings)
    (wheel,) = work.glob(f"*-cp3{sys.version_info.minor}-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(work / "site")
    return work / "site"


@pytest.fixture
def installed(unpacked_wheel, tmp_path):
    """A copy of the wheel's package, and a function that runs Python on it with an empty cache."""
    shutil.copytree(unpacked_wheel, site := tmp_path / "site")

    def run(*arguments, **settings):
        own = {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command, environment = [sys.executable, *arguments], os.environ | own | settings
        return subprocess.run(
            command, env=environment, cwd=tmp_path, check=True, capture_output=True, text=True
        )

    return site / "smalti", run


def test_the_wheel_holds_every_module_under_one_name(unpacked_wheel):
    def modules(folder):
        return {
            path.relative_to(folder).as_posix()
            for path in folder.rglob("*")
            if path.suffix in (".py", ".pyi")
        }

    expected = {
        f"{target}/{name}" for source, target in SOURCES.items() for name in modules(ROOT / source)
    }
    assert modules(unpacked_wheel) == expected
    assert (unpacked_wheel / "smalti/plugin/napari.yaml").is_file()


JOIN = "import smalti; s = smalti.DisjointSet(3); s.union([0], [2]); print(s.find(2) == s.find(0))"
NOTICE = "smalti is compiling kernels"
needs_level = pytest.mark.skipif(
    IS_X86 and not supported_levels(get_host_cpu_features()), reason="the processor lacks AVX2"
)


@needs_level
def test_a_wheel_compiles_nothing_and_leaves_numba_as_it_was(installed, tmp_path):
    _, run = installed
    done = run("-c", f"{JOIN}; import numba; print(numba.config.CPU_NAME)")
    assert (done.stdout.split(), done.stderr) == (["True", "None"], "")
    assert "already" in run("-m", "smalti", "compile").stdout
    assert not (tmp_path / "cache").exists()


@pytest.mark.skipif(not IS_X86, reason="the levels are x86-64's")
def test_code_for_a_higher_level_is_never_loaded(installed):
    _, run = installed
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2,-avx2"}
    first, second = (run("-c", JOIN, **settings) for _ in range(2))
    assert first.stderr.count(NOTICE) == 1 and second.stderr == ""
    assert first.stdout == second.stdout == "True\n"


def test_a_level_needs_each_of_its_features():
    def levels(*missing):
        names = LEVELS["x86-64-v4"].split()
        return supported_levels(",".join("-+"[name not in missing] + name for name in names))

    assert levels() == ["x86-64-v4", "x86-64-v3"]
    assert levels("avx512vl") == ["x86-64-v3"]
    assert levels("fma") == supported_levels("") == []


def test_damaged_code_is_compiled_again(installed):
    package, run = installed
    for path in package.rglob("*.bin"):
        path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    done = run("-c", JOIN)
    assert done.stdout == "True\n" and NOTICE in done.stderr


def test_the_compile_command_fills_the_cache(installed):
    package, run = installed
    shutil.rmtree(package / "kernels/runtime/compiled")
    assert "Compiled and cached" in run("-m", "smalti", "compile").stdout
    assert run("-c", JOIN).stderr == ""


def test_it_runs_with_nowhere_to_cache(installed, tmp_path):
    package, run = installed
    shutil.rmtree(package / "kernels/runtime/compiled")
    # Permissions do not stop root, but a file in a folder's place stops everyone.
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    assert run("-c", JOIN, HOME=str(home), NUMBA_CACHE_DIR="").stdout == "True\n"
    assert not list(tmp_path.rglob("*.bin"))


def test_the_list_of_kernels_fits_the_source():
    for entry in common_entries():
        assert entry.name in KERNELS, "run `make kernel-list`"
        assert len(entry.argument_types) == KERNELS[entry.name].py_func.__code__.co_argcount
        assert list(map(encode, decode_all(entry.argument_types))) == entry.argument_types
