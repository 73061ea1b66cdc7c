"""Writes saved runs into the docs: `python -m benchmarks.report RUN.json...`.

pytest-benchmark's files give the tables and chart of benchmarks.md, and the README's tables. The
file of `benchmarks.gpu` gives the table of gpu.md.
"""

import json
import re
import sys
from pathlib import Path

from benchmarks.tools import headlines, names
from benchmarks.tools.rounding import rounded_notes
from benchmarks.tools.saved import results

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- benchmarks.report writes the rest of this page. -->"
README_START = "<!-- benchmarks.report writes these tables. -->"
README_END = "<!-- The tables end here. -->"
# For an H100-class card, by the start of a GPU benchmark's name.
GPU_TARGETS = {
    "test_whole_call[cuda-slic-1080p": "≤ 0.25 ms",
    "test_one_frame[cuda": "≤ 1.5 ms",
    "test_whole_call[cuda-segment-481x321": "≤ 0.05 ms",
    "test_bases_vs_cupy[cuda-eigsh": "≥ 20×",
    "test_bases_vs_cupy[cuda-dense": "> 1×",
    "test_fit_at_800[cuda": "the CPU's score",
    "test_view_at_800[cuda": "≤ 5 ms",
    "test_primitives_vs_eager[without encoding-cuda": "≥ 3×",
}


def machine(path):
    about = json.loads(Path(path).read_bytes())["machine_info"]
    packages = ", ".join(f"{name} {version}" for name, version in about["packages"].items())
    cores = f"{about['cpu']['count']} cores of {about['cpu']['brand_raw']}"
    return f"Measured on {cores}, with Python {about['python_version']}, {packages}."


def tables(found):
    """The lines of one Markdown table for each section."""
    present = [section for section, _ in found]
    for section in dict.fromkeys([*names.SECTIONS.values(), *present]):
        if section in present:
            yield f"\n### {section}\n\n| Work | Result |\n|---|---|"
        for key in (key for key in found if key[0] == section):
            yield f"| {key[1]} | {rounded_notes(found[key].get('notes', ()))} |"


def write_readme(found, page):
    head, _, rest = page.read_text("utf-8").partition(README_START)
    lines = [head + README_START + "\n", *headlines.readme_lines(found), "\n" + README_END]
    page.write_text("\n".join(lines) + rest.partition(README_END)[2], "utf-8")


def _cell(timing):
    if "psnr" in timing or "ratio" in timing or "per_second" not in timing:
        return "; ".join(map(str.strip, timing.get("notes", ())))
    milliseconds = 1000 / timing["per_second"]
    return f"{milliseconds:,.0f} ms" if milliseconds >= 100 else f"{milliseconds:.3g} ms"


def device_rows(timings):
    """A row for each benchmark, with its CPU and GPU timings side by side."""
    rows = {}
    for test, timing in timings.items():
        file, name = Path(test.partition("::")[0]).stem, test.partition("::")[2]
        title = re.sub(r"^[CG]PU, |[, -]*\b[CG]PU\b", "", names.title(file, name))
        targets = [target for start, target in GPU_TARGETS.items() if name.startswith(start)]
        side = "cuda" if re.search(r"\bcuda\b", name) else "cpu"
        rows.setdefault(title, {})[side] = timing | {"target": "".join(targets)}
    for title, sides in rows.items():
        cpu, gpu = sides.get("cpu", {}), sides.get("cuda", {})
        are_rates = "per_second" in cpu and "per_second" in gpu
        gain = f"{gpu['per_second'] / cpu['per_second']:,.1f}×" if are_rates else ""
        shares = [f"{name} {share:.0%}" for name, share in gpu.get("shares", {}).items()][:3]
        cells = title, _cell(cpu), _cell(gpu), gain, gpu.get("target", ""), ", ".join(shares)
        yield f"| {' | '.join(cells)} |"


def write_devices(run, page):
    about, jobs = run["machine"], run["jobs"]
    if "cuda:0" not in about or not any("cuda" in test for test in run["timings"]):
        raise SystemExit("the run timed nothing on a GPU, so there is no table to write")
    failed = {test for job in jobs.values() for test in job["failed"]}
    passed = len(jobs.get("tests", {}).get("passed", ()))
    unfinished = "".join(
        f" Out of time: {name}." for name, job in jobs.items() if not job["finished"]
    )
    lines = [
        page.read_text("utf-8").partition(MARK)[0] + MARK + "\n\n## CPU against GPU\n",
        f"Measured on {about['cuda:0']}, and {about['cpu']}, with {about['versions']}.",
        f"Tests passed: {passed}. Failures: {len(failed)}.{unfinished}",
        "A time is for one image, graph or view. The gain is the ratio of the two devices' times.",
        "\n| Benchmark | CPU | GPU | Gain | Target | Largest shares |\n|---|---|---|---|---|---|",
        *device_rows(run["timings"]),
    ]
    page.write_text("\n".join(lines) + "\n", "utf-8")


def main(paths, docs=DOCS):
    runs = {path: json.loads(Path(path).read_bytes()) for path in paths}
    for run in runs.values():
        if "timings" in run:
            write_devices(run, docs / "gpu.md")
    if not (paths := [path for path, run in runs.items() if "timings" not in run]):
        return
    found, page = results(*paths), docs / "benchmarks.md"
    write_readme(found, docs.parent / "README.md")
    headlines.draw(found, docs / "images/speed.png")
    lines = [
        page.read_text("utf-8").partition(MARK)[0] + MARK + "\n",
        *dict.fromkeys(map(machine, paths)),
        "\n![The speed-up of each main job](images/speed.png)",
        *tables(found),
    ]
    page.write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
