"""Tests and times smalti on a GPU: a smoke test, the tests, and then the timings.

It needs no network, no data set and no installed smalti: it runs a copy of this checkout. The
results file is whole and current at every moment. Other options, such as --data=DIR, are pytest's.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PHASES = "smoke", "tests", "timings"
SMOKE_SECONDS = 55
TESTS_SHARE, GPU_TIMINGS_SHARE = 0.45, 0.75  # of the time that is left when each starts
MAX_WORKERS = 8  # each holds a CUDA context
# No stage takes its input from another, and each has a process: a fault spoils a CUDA context.
SMOKE = {
    "value range": "test_kernels.py::test_extremes",
    "colors": "test_kernels.py::test_working_colors",
    "smoothing": "test_kernels.py::test_smoothing",
    "clustering": "test_kernels.py::test_clustering",
    "connection": "test_kernels.py::test_connection",
    "union-find": "test_kernels.py::test_union_find",
    "region graph": "test_kernels.py::test_region_graphs",
    "boundary statistics": "test_kernels.py::test_boundary_statistics",
    "reductions": "test_kernels.py::test_sums_and_extremes",
    "pooling": "test_kernels.py::test_sums_across_two_partitions",
    "noise": "test_kernels.py::test_noise",
    "luminance": "test_kernels.py::test_sketch_and_its_measures",
    "merging": "test_kernels.py::test_edge_cues",
    "linkage": "test_volumes.py::test_linkage_against_reference",
    "eigenpairs": "test_spectra.py::test_hard_graphs",
    "field rendering": "test_fields.py::test_rendering_with_many_threads",
    "field training": "test_fields.py::test_a_step_with_many_threads",
    "field refining": "test_fields.py::test_refining_with_many_threads",
}
_ABOUT = """
import json
from smalti.cli.info import describe
print(json.dumps(dict(describe())))
"""


def copy_package(site):
    """To the same place each time, and with the same dates, so that Numba's cache stays good."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    shutil.rmtree(site, ignore_errors=True)
    for package, folder in settings["tool"]["setuptools"]["package-dir"].items():
        shutil.copytree(ROOT / folder, site.joinpath(*package.split(".")))
    version = settings["project"]["version"]  # a result's stamp includes it
    metadata = site / f"smalti-{version}.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Metadata-Version: 2.1\nName: smalti\nVersion: {version}\n", "utf-8")


def environment_for(site):
    search = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    # pytest-benchmark times nothing in a process that looks like a worker of pytest-xdist.
    environment = {name: value for name, value in os.environ.items() if "XDIST" not in name}
    return environment | {"PYTHONPATH": search, "HF_HUB_OFFLINE": "1"}


def files_with_gpu_tests(folder):
    """Only these are imported, since other tests need packages that a GPU machine may lack."""
    wanted = re.compile(r"mark\.gpu|def test_\w+\([^)]*cupy\b")
    paths = sorted((ROOT / folder).rglob("test_*.py"))
    return [str(path) for path in paths if wanted.search(path.read_text("utf-8"))]


class Job:
    """One run of pytest in the background, and the outcomes that it has recorded."""

    def __init__(self, arguments, environment, record, is_quiet):
        self.record, self.log, self.is_cut_short = record, record.with_suffix(".log"), False
        record.touch()
        command = [sys.executable, "-m", "pytest", "-q", "-o", "addopts=", "--tb=short"]
        command += ["-p", "benchmarks.tools.recorder", "-p", "no:cacheprovider"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--continue-on-collection-errors", *arguments],
                cwd=ROOT,
                env=environment | {"SMALTI_RECORD": str(record)},
                stdout=log if is_quiet else None,
                stderr=subprocess.STDOUT if is_quiet else None,
                start_new_session=True,
            )

    def stop(self):
        """With its workers, which would otherwise share the GPU with the timings."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.is_cut_short = True
            self.process.wait()

    def outcomes(self):
        *whole_lines, _ = self.record.read_text("utf-8").split("\n")
        found, status = list(map(json.loads, whole_lines)), self.process.poll()
        is_explained = self.is_cut_short or any(each["outcome"] == "failed" for each in found)
        if status not in (None, 0, 5) and not is_explained:  # 5: no test was selected
            why = f"pytest ended with status {status}\n{self.log.read_text('utf-8')[-2000:]}"
            found.append({"test": "pytest", "outcome": "failed", "why": why, "timing": None})
        return found


class Session:
    """Runs jobs until a deadline, and keeps the results file up to date."""

    def __init__(self, target, work, environment, machine, seconds):
        self.target, self.work, self.environment, self.machine = target, work, environment, machine
        self.started, self.seconds, self.jobs = time.monotonic(), seconds, {}
        self.save()  # a bad path should fail now, not at the end

    @property
    def seconds_left(self):
        return self.seconds - (time.monotonic() - self.started)

    def run(self, jobs, seconds, **variables):
        """Run `jobs`, a name for each list of pytest's arguments, side by side."""
        deadline, running = time.monotonic() + seconds, []
        try:
            for name, arguments in jobs.items():
                record = self.work / f"{len(self.jobs)}.json"
                running.append(Job(arguments, self.environment | variables, record, len(jobs) > 1))
                self.jobs[name] = running[-1]
            while any(job.process.poll() is None for job in running):
                if time.monotonic() > deadline or self.seconds_left <= 0:
                    break
                time.sleep(0.25)
                self.save()
        finally:
            for job in running:
                job.stop()
            self.save()

    def results(self):
        jobs, timings = {}, {}
        for name, job in self.jobs.items():
            jobs[name] = own = {"finished": job.process.poll() is not None and not job.is_cut_short}
            found = job.outcomes()
            for kind in ("failed", "skipped"):
                own[kind] = {each["test"]: each["why"] for each in found if each["outcome"] == kind}
            last = {each["test"]: each["outcome"] for each in found}
            for kind in ("passed", "running"):
                own[kind] = [test for test, outcome in last.items() if outcome == kind]
            timings |= {each["test"]: each["timing"] for each in found if each["timing"]}
        seconds = round(time.monotonic() - self.started)
        return {"machine": self.machine, "seconds": seconds, "jobs": jobs, "timings": timings}

    def save(self):
        partial = self.target.with_name(f"{self.target.name}.partial")
        partial.write_text(json.dumps(self.results(), indent=1, ensure_ascii=False), "utf-8")
        partial.replace(self.target)


def summary(name, job):
    """A line for a job; the tests that never ended, as when a kernel hangs; its first failure."""
    counts = ", ".join(f"{len(job[kind])} {kind}" for kind in ("passed", "failed", "skipped"))
    failures = [f"{test}\n{why}" for test, why in job["failed"].items()]
    ending = "" if job["finished"] else "; out of time"
    unended = [f"  stopped in {test}" for test in job["running"]]
    return "\n".join([f"{name}: {counts}{ending}", *unended, *failures[:1]])


def run_phases(session, phases, keep_going, options):
    alone = {"OMP_NUM_THREADS": "1", "SMALTI_WORKERS": "1"}
    if "smoke" in phases:
        stages = {
            f"smoke test, {stage}": ["-x", "-m", "gpu", f"tests/gpu/{test}", *options]
            for stage, test in SMOKE.items()
        }
        session.run(stages, SMOKE_SECONDS, SMALTI_SMOKE_TEST="1", **alone)
        found = session.results()["jobs"]
        print(*map(summary, found, found.values()), sep="\n", flush=True)
        if any(job["failed"] for job in found.values()) and not keep_going:
            return
    if "tests" in phases and session.seconds_left > 0:
        workers = str(min(os.cpu_count(), MAX_WORKERS))
        arguments = ["-m", "gpu", "-n", workers, "--dist=worksteal", *files_with_gpu_tests("tests")]
        share = TESTS_SHARE if "timings" in phases else 1
        session.run(
            {"tests": [*arguments, *options]}, share * session.seconds_left, OMP_NUM_THREADS="1"
        )
    for name, marks, share in (
        ("GPU timings", "gpu", GPU_TIMINGS_SHARE),
        ("CPU timings", "each_device and not gpu", 1),
    ):
        if "timings" in phases and session.seconds_left > 0:
            arguments = ["--full", "-m", marks, *files_with_gpu_tests("benchmarks"), *options]
            session.run({name: arguments}, share * session.seconds_left)


def verdict(jobs, phases):
    """Why the run proves less than was asked, or 0. Timings may run out of time."""
    if any(job["failed"] for job in jobs.values()):
        return "something failed; see above"
    if "tests" in phases:
        if not jobs.get("tests", {}).get("finished"):
            return "the tests ran out of time; raise --seconds, or pass --only tests"
    elif not all(job["finished"] for name, job in jobs.items() if name.startswith("smoke")):
        return "the smoke test ran out of time; run it again, on the kernels that it compiled"
    return 0 if any(job["passed"] for job in jobs.values()) else "nothing was run"


def main(arguments):
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-results.json"))
    parser.add_argument("--seconds", type=float, default=560, help="the time limit; by default 560")
    parser.add_argument("--only", nargs="+", choices=PHASES, default=PHASES, help="the phases")
    parser.add_argument(
        "--keep-going", action="store_true", help="even with no GPU, or if the smoke test fails"
    )
    given, options = parser.parse_known_args(arguments)
    if not given.seconds > 0:
        parser.error("--seconds must be positive")
    if given.output.is_dir() or not given.output.parent.is_dir():
        parser.error(f"--output must be a file in a folder that exists, not {given.output}")
    started, site = time.monotonic(), ROOT / ".cache" / "gpu-site"
    copy_package(site)
    environment = environment_for(site)
    about = subprocess.check_output([sys.executable, "-c", _ABOUT], cwd=site, env=environment)
    machine = json.loads(about)
    no_gpu = None if "cuda:0" in machine else f"no GPU was tested: {machine['cuda']}"
    if no_gpu and not given.keep_going:
        return no_gpu
    with tempfile.TemporaryDirectory() as work:
        seconds = given.seconds - (time.monotonic() - started)
        session = Session(given.output, Path(work), environment, machine, seconds)
        run_phases(session, given.only, given.keep_going, options)
        jobs = session.results()["jobs"]
    later = {name: job for name, job in jobs.items() if not name.startswith("smoke")}
    print(*map(summary, later, later.values()), f"wrote {given.output}", sep="\n")
    return no_gpu or verdict(jobs, given.only)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the jobs end too
    sys.exit(main(sys.argv[1:]))
