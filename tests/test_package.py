"""The package as it is installed, and its documentation."""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import smalti

ROOT = Path(__file__).parent.parent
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


def python(program, **options):
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_checkout_does_not_shadow_hugging_face_s_kernels():
    assert not (ROOT / "kernels/__init__.py").exists()


def test_transformers_imports_in_the_checkout():
    assert (
        python(
            "import smalti; from transformers import Dinov2Model as M; print(M.__name__)", cwd=ROOT
        )
        == "Dinov2Model"
    )


def test_classic_features_need_no_torch():
    program = """if True:
        import sys, numpy, smalti
        smalti.cosegment([numpy.eye(9)] * 2, features="classic").masks[0]
        print([name for name in ("torch", "transformers") if name in sys.modules])
    """
    assert python(program) == "[]"


def test_import_is_light_and_kernels_need_no_file_readers():
    program = """if True:
        import sys, smalti
        print([name for name in ("numba", "numpy") if name in sys.modules])
        sys.modules.update(dict.fromkeys(["PIL", "tifffile", "imagecodecs", "torch", "skimage"]))
        print(smalti.segment([[0, 0, 9, 9]], n_regions=2).tolist())
    """
    assert python(program).splitlines() == ["[]", "[[0, 0, 1, 1]]"]


def copy_source(target):
    for folder in [*SOURCES, "tools"]:
        shutil.copytree(
            ROOT / folder, target / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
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


@pytest.fixture(scope="module")
def unpacked_wheel(tmp_path_factory):
    work = tmp_path_factory.mktemp("wheel")
    copy_source(work / "source")
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*build, "-w", work, work / "source"], check=True, capture_output=True)
    with zipfile.ZipFile(next(work.glob("*.whl"))) as wheel:
        wheel.extractall(work / "site")
    return work / "site"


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


def test_it_runs_with_nowhere_to_cache(unpacked_wheel, tmp_path):
    # Permissions do not stop root, but a file in a folder's place stops everyone.
    for folder in {path.parent for path in unpacked_wheel.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(unpacked_wheel)}
    program = "import smalti; print(smalti.__file__, smalti.DisjointSet(2).union(0, 1))"
    assert (
        python(program, env=environment, cwd=tmp_path)
        == f"{unpacked_wheel / 'smalti/__init__.py'} True"
    )
    assert not list(unpacked_wheel.rglob("*.nbi"))


def test_docstring_examples():
    runner = doctest.DocTestRunner()
    for name in smalti.__all__:
        for example in doctest.DocTestFinder().find(getattr(smalti, name), name):
            runner.run(example)
    assert runner.tries > 10 and runner.failures == 0


def test_the_api_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs/reference.py"))
    assert reference["PAGE"].read_text("utf-8") == reference["page"](), "run docs/reference.py"


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "example"})
