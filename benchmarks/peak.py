"""Measures a command's peak memory."""

import subprocess
import sys

# A child's recorded peak starts from its parent's, so a small process stands between them.
_MEASURED = """if True:
    import os, sys
    _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
    print(usage.ru_maxrss)
    sys.exit(bool(status))
"""


def peak_gigabytes(*words):
    """Run `smalti` with these words, on Linux. The peak is that of its largest process."""
    command = [sys.executable, "-c", _MEASURED, sys.executable, "-m", "smalti", *words]
    return int(subprocess.check_output(command).split()[-1]) * 1024 / 1e9
