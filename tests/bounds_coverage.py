"""Fails if the bounds-checked tests reached no kernel of some module.

`make test-bounds` runs this after them. A kernel that they compiled has a file in their cache.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache/numba/checked"


def unreached_modules():
    """The modules that define CPU kernels, of which none is in the cache."""
    for path in sorted(ROOT.glob("kernels/**/*.py")):
        names = re.findall(r"^@.*kernel.*\ndef (\w+)", path.read_text("utf-8"), re.MULTILINE)
        module = ".".join(path.relative_to(ROOT / "kernels").with_suffix("").parts)
        files = [file for name in names for file in CACHE.glob(f"smalti/*/{module}.{name}-*.bin")]
        if names and not files and path.parent.name != "cuda":
            yield path.relative_to(ROOT).as_posix()


if __name__ == "__main__":
    if unreached := ", ".join(unreached_modules()):
        sys.exit(f"No test that is marked `kernels` reaches {unreached}.")
    print("The bounds-checked tests reach every kernel module.")
