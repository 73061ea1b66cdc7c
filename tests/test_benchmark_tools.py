import importlib.util
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import smalti
from benchmarks import everything, report
from benchmarks.calls import ROWS
from benchmarks.compare import compare
from benchmarks.tools import names
from benchmarks.tools.rounding import rounded_notes
from benchmarks.tools.saved import results


def save(path, **runs):
    cpu = {"count": 2, "brand_raw": "a chip"}
    about = {"cpu": cpu, "python_version": "3.11", "packages": {"fast-slic": "0.4"}}
    benchmarks = [
        {
            "fullname": "benchmarks/test_slic.py::",
            "name": f"test_{name}",
            "stats": {"median": seconds},
            "extra_info": extra,
        }
        for name, (seconds, extra) in runs.items()
    ]
    path.write_text(json.dumps({"machine_info": about, "benchmarks": benchmarks}))
    return path


def test_regressions_are_told_from_a_slow_machine(tmp_path):
    raced, fitted = (1, {"ratio": 3}), (1, {"psnr": 30})
    old = save(tmp_path / "old", a=raced, b=raced, c=(1, {}), d=fitted, e=raced)
    new = save(
        tmp_path / "new", a=(2, {"ratio": 3}), b=(1, {"ratio": 2}), c=(2, {}), d=(1, {"psnr": 29})
    )
    flags = [is_worse for _, is_worse in compare(results(old), results(new), 0.2)]
    assert flags == [False, True, True, True, False]


def test_the_report_replaces_only_its_own_part(tmp_path):
    (docs := tmp_path / "docs").joinpath("images").mkdir(parents=True)
    (page := docs / "benchmarks.md").write_text(f"Method\n{report.MARK}\nstale")
    (readme := tmp_path / "README.md").write_text(
        f"A{report.README_START}stale{report.README_END}Z"
    )
    run = save(
        tmp_path / "run",
        a_vs_b=(1, {"ratio": 0.5, "notes": [" a loss"]}),
        photographs_vs_fast_slic=(0.0354, {"ratio": 3.38, "inputs": 20}),
    )
    report.main([run], docs)
    text = readme.read_text("utf-8")
    assert text[0] + text[-1] == "AZ" and "stale" not in text
    assert "| 1.8 ms | fast-slic | 3.4× |" in text
    text = page.read_text("utf-8")
    assert text.startswith("Method") and "stale" not in text and "| A vs b | a loss |" in text
    assert "a chip" in text and "fast-slic 0.4" in text and (docs / "images/speed.png").exists()


@pytest.mark.parametrize(
    ("note", "cell"),
    [
        (
            "1177.26× as fast: 0.32 ms against 3935.37 ms; 3,133.3 calls a second",
            "1,200× as fast: 0.32 ms against 3.9 s",
        ),
        ("34.34 dB at 800×800 in 120 s, SSIM 0.985", "34.3 dB at 800×800 in 120 s, SSIM 0.985"),
        (
            "1,108.0 images a second, in 0.056 s or 999 ms",
            "1,100 images a second, in 56 ms or 1.0 s",
        ),
    ],
)
def test_times_and_ratios_are_rounded_and_scores_are_not(note, cell):
    assert rounded_notes([note]) == cell


@pytest.mark.parametrize(
    ("file", "test", "title"),
    [
        (
            "test_slic",
            "test_1080p_vs_fast_slic[1]",
            "`slic`, 2,000 superpixels at 1080p, 1 thread, vs fast-slic",
        ),
        ("test_devices", "test_stage[cpu-481x321-union-find]", "CPU, 481×321, stage: union-find"),
        ("test_new", r"test_cuts_vs_higra[256\xb3]", "Cuts vs Higra, 256³"),
    ],
)
def test_row_names(file, test, title):
    assert names.title(file, test) == title


def test_a_command_in_tools_runs_by_its_short_name():
    command = [sys.executable, "-m", "benchmarks.compare", "--help"]
    subprocess.run(command, cwd=Path(__file__).parent.parent, check=True, capture_output=True)


def test_every_public_function_is_timed():
    public = {
        prefix + name
        for prefix, module in (("", smalti), ("metrics.", smalti.metrics))
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    missing = public - {name.split()[0] for name in ROWS}
    assert len(public) > 40 and not missing, f"add a row to benchmarks/calls.py for {missing}"


def test_timings_are_listed_with_the_worst_first(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(everything, "_SECONDS_PER_TIMING", 1e-3)
    everything.main(["^paint|^relabel", "--size", "photograph", "--data", str(tmp_path)])
    lines = capsys.readouterr().out.partition("Against the NumPy call")[2].splitlines()[1:5]
    ratios = [float(line.partition("×")[0]) for line in lines]
    assert ratios == sorted(ratios, reverse=True)
    assert [sum(name in line for line in lines) for name in ("paint", "torch", "Dask")] == [2] * 3


def test_every_documented_command_exists():
    root = Path(__file__).parents[1]
    pages = [*root.glob("*.md"), *root.glob("docs/*.md"), *root.glob("benchmarks/**/*.py")]
    text = "".join(page.read_text("utf-8") for page in pages)
    modules = set(re.findall(r"python -m (benchmarks(?:\.\w+)+)", text))
    assert "benchmarks.gpu" in modules
    assert [name for name in modules if not importlib.util.find_spec(name)] == []
