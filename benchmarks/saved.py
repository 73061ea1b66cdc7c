"""Reads the runs that pytest-benchmark saves."""

import json
from pathlib import Path


def results(*paths):
    """Each benchmark by its group and name. A later run overrules an earlier one."""
    found = {}
    for path in paths:
        for result in json.loads(Path(path).read_bytes())["benchmarks"]:
            group = Path(result["fullname"].partition("::")[0]).stem.removeprefix("test_")
            name = result["name"].removeprefix("test_").replace("_", " ").replace("[", " [", 1)
            found[group, name] = result["extra_info"] | {"seconds": result["stats"]["median"]}
    return found
