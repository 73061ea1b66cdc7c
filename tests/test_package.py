"""The package as it is installed, and its documentation."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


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


@pytest.mark.parametrize("module", ["smalti", "smalti.coseg", "smalti.metrics", "smalti.nerf"])
def test_docstring_examples(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, runner = importlib.import_module(module), doctest.DocTestRunner()
    for name in names.__all__:
        if callable(thing := getattr(names, name)):
            for example in doctest.DocTestFinder().find(thing, name):
                runner.run(example)
    assert runner.tries > 10 and runner.failures == 0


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
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "example"})
