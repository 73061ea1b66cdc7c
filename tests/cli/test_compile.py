from smalti.cli import compiling


def test_compile_reaches_the_kernels_of_a_first_segment(capsys, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    from smalti.kernels.ghs.cpu import boruvka
    from smalti.kernels.slic.cpu import connectivity

    monkeypatch.setattr(compiling, "local_processes", ThreadPoolExecutor)
    compiling.run()
    assert "Compiled" in capsys.readouterr().out
    assert boruvka._rounds_by_cues.signatures and connectivity.connect.signatures
