"""Small collections on disk, and what a run leaves."""

import json

from PIL import Image

from benchmarks.variations import variation


def make_folder(photo, folder, count):
    """Images of several sizes, some of them in a sub-folder."""
    paths = [folder / ("sub" if n % 3 == 0 else "") / f"{n:03}.jpg" for n in range(count)]
    (folder / "sub").mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        variation([photo], number).save(path)
    return paths


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def visible_files(folder):
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {name: path for name, path in found.items() if path.is_file() and name[0] != "."}


def contents(folder):
    return {name: path.read_bytes() for name, path in visible_files(folder).items()}


def identities(folder):
    """Changes for each result that is written again."""
    files = visible_files(folder).items()
    stats = {name: path.stat() for name, path in files if ".json" not in name}
    return {name: (stat.st_ino, stat.st_mtime_ns) for name, stat in stats.items()}


def manifest(folder):
    return list(map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()))
