"""The command that checks a GPU, and the report on its results."""

import json
import re
import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from benchmarks import gpu, report

PASSED = {"passed": ["one"], "failed": {}, "skipped": {}, "running": [], "finished": True}
CASES = """
import os, time, pytest

def test_fine(): pass
def test_wrong(): assert 1 == 2
def test_crash(): os._exit(9)
def test_timed(benchmark):
    benchmark.extra_info["unit"] = "naps"
    benchmark.pedantic(time.sleep, (0.01,))
def test_endless(): time.sleep(600)
"""


def test_results_are_written_as_they_come_and_outlast_a_crash_and_the_time_limit(tmp_path):
    (cases := tmp_path / "test_cases.py").write_text(CASES)
    target, environment = tmp_path / "results.json", gpu.environment_for(tmp_path)
    session, save = gpu.Session(target, tmp_path, environment, {}, 600), gpu.Session.save

    def save_until_done():
        save(session)
        if len(written := json.loads(target.read_text("utf-8"))["jobs"]) == 2:
            is_done = "endless" in str(written["slow"]) and written["crash"]["finished"]
            session.seconds *= not is_done

    session.save = save_until_done
    slow = [f"{cases}::test_{name}" for name in ("fine", "timed", "wrong", "endless")]
    session.run({"slow": slow, "crash": [f"{cases}::test_crash"]}, 600)
    results = json.loads(target.read_text("utf-8"))
    slow, crash = results["jobs"].values()
    assert len(slow["passed"]) == 2 and "status 9" in crash["failed"]["pytest"]
    assert "test_crash" in gpu.summary("", crash)
    told = "1 failed.*out of time.*stopped in [^\n]*test_endless.*test_wrong.*1 == 2"
    assert re.search(told, gpu.summary("", slow), re.DOTALL)
    (timing,) = results["timings"].values()
    assert timing["seconds"] >= 0.01 and timing["unit"] == "naps"


@pytest.mark.parametrize("keep_going", [False, True])
def test_a_failed_smoke_test_ends_the_run(keep_going):
    ran, job = [], PASSED | {"failed": {"a test": "why"}}
    session = SimpleNamespace(
        run=lambda jobs, *_, **__: ran.append(jobs),
        results=lambda: {"jobs": {"smoke": job}},
        seconds_left=100,
    )
    gpu.run_phases(session, gpu.PHASES, keep_going, [])
    later = [name for jobs in ran[1:] for name in jobs]
    assert later == ["tests", "GPU timings", "CPU timings"] * keep_going
    for arguments in ran[0].values():
        file, _, function = arguments[-1].partition("::")
        assert f"def {function}" in (gpu.ROOT / file).read_text("utf-8")


def test_only_a_run_that_proves_something_succeeds():
    late = PASSED | {"finished": False}
    assert gpu.verdict({"smoke": late, "tests": PASSED, "GPU timings": late}, gpu.PHASES) == 0
    for jobs, phases, why in [
        ({"tests": PASSED, "CPU timings": PASSED | {"failed": {"a": ""}}}, gpu.PHASES, "failed"),
        ({"smoke": PASSED, "tests": late}, gpu.PHASES, "tests ran out of time"),
        ({"smoke": PASSED}, gpu.PHASES, "tests ran out of time"),
        ({"smoke": late}, ["smoke"], "smoke test ran out of time"),
        ({"tests": PASSED | {"passed": []}}, ["tests"], "nothing"),
    ]:
        assert why in gpu.verdict(jobs, phases)


@pytest.mark.parametrize("option", ["--seconds=0", "--seconds=nan", "--output=no/such/a.json"])
def test_bad_options_are_named(option, capsys):
    with pytest.raises(SystemExit):
        gpu.main([option])
    assert f"{option.partition('=')[0]} must" in capsys.readouterr().err


def test_without_a_gpu_the_check_fails_at_once_or_times_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    target = tmp_path / "results.json"
    assert "no GPU was tested" in gpu.main(["-o", str(target)]) and not target.exists()
    command = [sys.executable, "-m", "benchmarks.gpu", "-o", target, "--keep-going"]
    command += ["--only", "timings", "-k", "test_functional_maps or gpu"]
    done = subprocess.run(command, cwd=gpu.ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "no GPU was tested" in done.stderr
    results = json.loads(target.read_text("utf-8"))
    (test, timing), jobs = *results["timings"].items(), results["jobs"]
    assert test.endswith("test_functional_maps[cpu]") and timing["per_second"] > 0, done.stdout
    assert "needs a GPU" in str(jobs["GPU timings"]["skipped"])
    assert not jobs["CPU timings"]["failed"]
    skipped = [test.partition("::")[2] for test in jobs["GPU timings"]["skipped"]]
    for start in report.GPU_TARGETS:
        assert any(test.startswith(start) for test in skipped), start
    with pytest.raises(SystemExit, match="nothing on a GPU"):
        report.main([target], tmp_path)


def test_the_report_sets_the_devices_side_by_side(tmp_path):
    timings = {
        "test_whole_call[cuda-slic-1080p]": {"per_second": 8000, "shares": {"`a`": 0.7, "b": 0.3}},
        "test_bases_vs_cupy[cuda-eigsh]": {"per_second": 1, "ratio": 9, "notes": [" 9× as fast"]},
        "test_whole_call[cpu-slic-1080p]": {"per_second": 8},
    }
    run = {
        "machine": {"cuda:0": "a card", "cpu": "a chip", "versions": "numpy 2"},
        "jobs": {"tests": {"passed": ["a"], "failed": {"b": ""}, "finished": False}},
        "timings": {f"benchmarks/test_devices.py::{name}": row for name, row in timings.items()},
    }
    (path := tmp_path / "run.json").write_text(json.dumps(run))
    (page := tmp_path / "gpu.md").write_text(f"Manual\n{report.MARK}\nstale")
    report.main([path], tmp_path)
    text = page.read_text("utf-8")
    assert text.startswith("Manual") and "stale" not in text and "a card" in text
    assert "passed: 1. Failures: 1. Out of time: tests." in text
    assert "| 9× as fast |  | ≥ 20× |" in text
    row = (
        "1080p, a batch through `slic` | 125 ms | 0.125 ms | 1,000.0× | ≤ 0.25 ms | `a` 70%, b 30%"
    )
    assert f"| {row} |" in text


def test_the_check_needs_only_the_packages_that_the_manual_lists(tmp_path):
    """Its tests load, and a collection runs on the device's stand-in, with no other package."""
    page = (gpu.ROOT / "docs" / "gpu.md").read_text("utf-8")
    listed = re.search(r"It needs (.*?), but no installed smalti", page, re.DOTALL)[1]
    site, packages = tmp_path / "site", tmp_path / "packages"
    gpu.copy_package(site)
    packages.mkdir()
    names = [name for name in re.split(r",\s|\sand\s", listed) if name != "CuPy"]
    for top in _top_level_paths(names):
        (packages / top.name).symlink_to(top)
    start = f"import site; site.addsitedir({str(packages)!r}); import pytest; pytest.main()"
    files = gpu.files_with_gpu_tests("tests") + gpu.files_with_gpu_tests("benchmarks")
    chosen = "test_a_collection_runs_on_the_device and serial"
    done = subprocess.run(
        [sys.executable, "-S", "-c", start, "-k", chosen, *files],
        cwd=gpu.ROOT,
        env=gpu.environment_for(site),
        capture_output=True,
        text=True,
    )
    assert re.search(r"= 1 passed(?!.*error)", done.stdout), done.stdout + done.stderr


def _top_level_paths(names):
    """What these installed packages, and all that they require, put in site-packages."""
    waiting, seen, paths = list(map(Requirement, names)), set(), set()
    while waiting:
        wanted = waiting.pop()
        if str(wanted) in seen:
            continue
        seen.add(str(wanted))
        installed = metadata.distribution(wanted.name)
        paths |= {installed.locate_file(file.parts[0]) for file in installed.files}
        for needed in map(Requirement, installed.requires or []):
            extras = ({"extra": extra} for extra in ("", *wanted.extras))
            if needed.marker is None or any(map(needed.marker.evaluate, extras)):
                waiting.append(needed)
    return {path for path in paths if path.name not in ("..", "__pycache__")}
