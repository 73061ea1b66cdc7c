"""Compiles the common kernels into the wheel. The rest of the build is in pyproject.toml.

`SMALTI_TARGETS` lists the processors to compile for: "host", which is the default, "x86-64-v3",
"x86-64-v4", or "none".
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

LEVELS = "x86-64-v3", "x86-64-v4"
TARGETS = [name for name in os.environ.get("SMALTI_TARGETS", "host").split() if name != "none"]
if unknown := set(TARGETS) - {"host", *LEVELS}:
    sys.exit(f"SMALTI_TARGETS may hold host, none, {' and '.join(LEVELS)}, not {unknown.pop()}")


class BuildWithKernels(build_py):
    def run(self) -> None:
        if self.editable_mode:  # its source will change, so it compiles on use
            return
        library = Path(self.build_lib).resolve()
        shutil.rmtree(library / "smalti", ignore_errors=True)  # an earlier build's
        super().run()
        search = os.pathsep.join(filter(None, (str(library), os.environ.get("PYTHONPATH"))))
        settings = {"NUMBA_CACHE_DIR": str(library.with_name("cache")), **os.environ}
        for target in TARGETS:
            level = {"NUMBA_CPU_NAME": target, "NUMBA_CPU_FEATURES": ""} if target in LEVELS else {}
            command = [sys.executable, "-B", "-P", "-m", "smalti.kernels.runtime.building"]
            subprocess.run(command, env=settings | level | {"PYTHONPATH": search}, check=True)


class CompiledDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        """Tags the wheel with its Python and its platform."""
        return bool(TARGETS)


setup(cmdclass={"build_py": BuildWithKernels}, distclass=CompiledDistribution)
