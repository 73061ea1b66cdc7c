"""Writes the list of kernels that the package carries, by running the common jobs.

The jobs are `common_jobs.py`, the code of the README and the tutorial, and the gallery.
`make kernel-list` runs this. Given a file that `SMALTI_KERNEL_LOG` named, it runs nothing, and
fails if that log has a kernel which the list lacks.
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
    yield [ROOT / "tools/common_jobs.py"]
    for page in ("README.md", "docs/tutorial.md"):
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
        yield ["-c", "\n".join(blocks)]
    yield from ([path] for path in sorted(ROOT.glob("examples/plot_*.py")))


def read_log(log):
    """The kernels that were called, as lines of the list, and whether all were in the cache."""
    uses = [json.loads(line) for line in log.read_text("utf-8").splitlines()]
    lines = {json.dumps(entry, separators=(",", ":")) for _, *entry in uses}
    return lines, all(is_found for is_found, *_ in uses)


def record(program):
    """Run a job in an empty folder, and read its log."""
    with tempfile.TemporaryDirectory() as folder:
        log, work = Path(folder, "log"), Path(folder, "work")
        log.touch()
        work.mkdir()
        settings = {LOG_VARIABLE: str(log), "MPLBACKEND": "agg", "TORCH_COMPILE_DISABLE": "1"}
        subprocess.run([sys.executable, *program], cwd=work, env=os.environ | settings, check=True)
        return read_log(log)


def called_kernels(program):
    lines, was_cached = record(program)
    # A kernel that compiles also asks for those that it calls, which the list does not need.
    return lines if was_cached else record(program)[0]


def write_list():
    lines = set().union(*map(called_kernels, programs()))
    COMMON.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")
    print(f"Listed {len(lines)} kernels in {COMMON}.")


def check_log(log):
    called, _ = read_log(log)
    if not called:
        sys.exit(f"{log} names no kernel.")
    if missing := sorted(called - set(COMMON.read_text("utf-8").splitlines())):
        sys.exit("\n".join([*missing, "The list lacks these kernels. Run `make kernel-list`."]))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        check_log(Path(sys.argv[1]))
    else:
        write_list()
