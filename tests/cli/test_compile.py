import os
import subprocess
import sys

from smalti.cli import batch, compiling


def test_compile_reaches_the_kernels_of_a_first_segment(capsys, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    from smalti.kernels.ghs.cpu import boruvka
    from smalti.kernels.slic.cpu import connectivity

    monkeypatch.setattr(compiling, "local_processes", ThreadPoolExecutor)
    compiling.run()
    assert "Compiled" in capsys.readouterr().out
    assert boruvka._rounds_by_cues.signatures and connectivity.connect.signatures


LATE_STAGES = """if True:
    import gc, numba, skimage.data, smalti
    from smalti.graphseg.backends.cpu.warm_up import late_stages
    def loaded():
        kernels = (k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher)
        return {(k.__name__, s) for k in kernels if k.stats.cache_path for s in k.signatures}
    for weight in ("contrast", "ward"):
        smalti.segment(skimage.data.coffee(), weight=weight, n_segments=600, workers=2)
    before = loaded()
    for stage in late_stages(True, False) + late_stages(True, True):
        stage()
    assert before and loaded() == before, loaded() - before
"""


def test_what_is_compiled_ahead_is_what_a_job_needs():
    subprocess.run([sys.executable, "-c", LATE_STAGES], check=True)
    # The command hides this program's errors.
    subprocess.run([sys.executable, "-c", compiling._AHEAD.format(True, False, 0, 1)], check=True)


def test_a_forked_worker_starts_no_compilers_of_its_own(monkeypatch):
    started = []
    monkeypatch.setattr(batch, "compile_ahead", lambda *job: started.append(job))
    notice = batch._CompileNotice("segment", {"workers": 8})
    with monkeypatch.context() as worker:
        worker.setattr(os, "getpid", lambda: -1)
        notice.on_start()
    assert not started
    notice.on_start()
    notice.on_start()
    assert started == [(True, False, 8)]
