"""setuptools, with Numba at hand for a wheel, and an editable install that sees new files.

Only setuptools' strict editable mode can map several folders into one package, and it links the
files one by one. This links the folders instead.
"""

import contextlib
import shutil
import tomllib
from pathlib import Path

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

_COMPILER_PACKAGES = "lazy-loader", "numba", "numpy", "scipy"
_PROJECT = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))


def get_requires_for_build_wheel(config_settings: dict[str, str] | None = None) -> list[str]:
    """The PEP 517 hook: what setup.py needs to compile the kernels, at the project's own bounds."""
    dependencies = _PROJECT["project"]["dependencies"]
    return [each for each in dependencies if each.startswith(_COMPILER_PACKAGES)]


def _link_folders(package: Path) -> None:
    for name, folder in _PROJECT["tool"]["setuptools"]["package-dir"].items():
        if name != "smalti":
            (link := package / "link").symlink_to(Path(folder).resolve(), target_is_directory=True)
            shutil.rmtree(package / folder)
            link.rename(package / folder)


def build_editable(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """The PEP 660 hook. Where links are not allowed, as on Windows, the files stay as they are."""
    wheel = build_meta.build_editable(wheel_directory, config_settings, metadata_directory)
    tree = "__editable__." + wheel.removesuffix(".whl").replace("-0.editable", "")
    with contextlib.suppress(OSError):
        _link_folders(Path("build", tree, "smalti"))
    return wheel
