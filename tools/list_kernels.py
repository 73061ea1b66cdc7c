"""Writes the list of kernels that the package carries, by running the common jobs.

The jobs are `common_jobs.py`, the README's code and the gallery. `make kernel-list` runs this.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from smalti.kernels.runtime.building import COMMON
from smalti.kernels.runtime.cache import LOG_VARIABLE

ROOT = Path(__file__).resolve().parent.parent


def programs():
    """Python's arguments for each job."""
    readme = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    yield [ROOT / "tools/common_jobs.py"]
    yield ["-c", "\n".join(readme)]
    yield from ([path] for path in sorted(ROOT.glob("examples/plot_*.py")))


def record(program):
    """Run a job, and return the kernels that it called, as lines of the list."""
    with tempfile.TemporaryDirectory() as folder:
        log, work = Path(folder, "log"), Path(folder, "work")
        log.touch()
        work.mkdir()
        settings = os.environ | {LOG_VARIABLE: str(log), "MPLBACKEND": "agg"}
        subprocess.run([sys.executable, *program], cwd=work, env=settings, check=True)
        uses = [json.loads(line) for line in log.read_text("utf-8").splitlines()]
    was_cached = all(is_found for is_found, *_ in uses)
    return {json.dumps(entry, separators=(",", ":")) for _, *entry in uses}, was_cached


def called_kernels(program):
    lines, was_cached = record(program)
    # A kernel that compiles also asks for those that it calls, which the list does not need.
    return lines if was_cached else record(program)[0]


if __name__ == "__main__":
    lines = set().union(*map(called_kernels, programs()))
    COMMON.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")
    print(f"Listed {len(lines)} kernels in {COMMON}.")
