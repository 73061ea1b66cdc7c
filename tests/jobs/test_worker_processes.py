"""The processes that the commands use by default."""

import contextlib
import faulthandler
import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import tifffile

import smalti
from smalti.cli import batch
from smalti.files.read import photographs
from smalti.files.read.tiff import planes as tiff_windows
from smalti.jobs import processes
from smalti.jobs.processes import WorkerCrashed, WorkerProcesses
from smalti.jobs.worker_pool import open_pool
from tests.folders import contents, make_folder, manifest, save

forks = pytest.mark.skipif(not processes.CAN_FORK, reason="the workers must inherit a patch")


def workers(limit):
    return contextlib.closing(WorkerProcesses(limit, 100, int))


@forks
def test_files_that_crash_their_decoders_fail_alone(tmp_path, photo, monkeypatch, capsys):
    make_folder(photo, tmp_path / "in", 12)
    smalti.process_collection(tmp_path / "in", tmp_path / "threads")
    save(photo[:13], tmp_path / "in/004 bad.png")
    tifffile.imwrite(tmp_path / "in/large.tif", np.tile(photo, (4, 4, 1)), compression="zlib")
    decode = photographs._decode

    def crash(number, *_):
        faulthandler.disable()  # or pytest prints the stack
        signal.raise_signal(number)

    def decode_or_crash(image, stream):
        return crash(signal.SIGSEGV) if image.height == 13 else decode(image, stream)

    monkeypatch.setattr(photographs, "_decode", decode_or_crash)
    monkeypatch.setattr(tiff_windows, "_read_plane", partial(crash, signal.SIGABRT))
    monkeypatch.setattr("smalti.cli.executors._BYTES_PER_PROCESS", 1)
    monkeypatch.chdir(tmp_path)  # for any core dump
    assert not batch.run("segment", [tmp_path / "in"], tmp_path / "out", workers=2, max_bytes=2**25)

    failed = {each["name"]: each["error"] for each in manifest(tmp_path / "out") if each["error"]}
    assert list(failed) == ["004 bad.png", "large.tif"]
    assert "Segmentation fault" in failed["004 bad.png"] and "Abort" in failed["large.tif"]
    errors = capsys.readouterr().err
    assert all(message in errors for message in failed.values())
    found, expected = contents(tmp_path / "out"), contents(tmp_path / "threads")
    assert found == expected | {"manifest.jsonl": found["manifest.jsonl"]}


@pytest.mark.parametrize("can_fork", [False, pytest.param(True, marks=forks)])
def test_results_errors_and_crashes_come_back(monkeypatch, can_fork):
    monkeypatch.setattr(processes, "CAN_FORK", can_fork)
    with workers(1) as pool:
        calls = os.getpid, partial(int, "x"), partial(os._exit, 3), os.getpid
        first, error, crash, last = futures = list(map(pool.submit, calls))
        assert pool.wait([last]) == [last] and all(future.done() for future in futures)
    assert len({first.result(), last.result(), os.getpid()}) == 3
    assert isinstance(error.exception(), ValueError)
    with pytest.raises(WorkerCrashed, match="exit status 3"):
        crash.result()


@pytest.mark.parametrize(("max_bytes", "size"), [(150, 1), (650, 4), (10**6, 8)])
def test_the_processes_count_against_the_budget(max_bytes, size):
    with workers(8) as own, open_pool(own, 8, max_bytes) as pool:
        assert (pool.size, own.limit, pool.budget) == (size, size, max_bytes - 100 * (size - 1))


BUSY = """if True:
    import contextlib, os, time
    from smalti.jobs.processes import WorkerProcesses
    def work():
        os.write(1, b"busy\\n")
        time.sleep(100)
    with contextlib.suppress(KeyboardInterrupt):
        with contextlib.closing(WorkerProcesses(2, 1, int)) as pool:
            pool.wait([pool.submit(work), pool.submit(work)])
"""


@forks
@pytest.mark.parametrize("end", ["kill", "ctrl-c"])
def test_the_workers_end_with_the_command(end, ctrl_c):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", BUSY], start_new_session=True, **pipes) as run:
        assert run.stdout.read(10) == b"busy\n" * 2
        started = time.monotonic()
        run.kill() if end == "kill" else os.killpg(run.pid, signal.SIGINT)
        assert run.stderr.read() == b""  # which returns once no worker holds the pipe
    assert time.monotonic() - started < 50
