"""`%load_ext miscast` in an IPython that is no kernel."""

from support.commands import python

START = """
    from IPython.core.interactiveshell import InteractiveShell
    run = InteractiveShell.instance().run_cell
    run("%load_ext miscast")
    run("import asyncio, signal; from miscast.runtime.session import process")
"""


def test_findings_are_shown_after_a_cell_whose_event_loop_was_interrupted(write, tmp_path):
    cells = """
    run("def interrupt(): raise KeyboardInterrupt")
    run("asyncio.get_running_loop().call_soon(interrupt); await asyncio.Event().wait()")
    run("process.current.unchecked('a kernel')")
    """
    outcome = python(write("main.py", START + cells), cwd=tmp_path, env={"IPYTHONDIR": str(tmp_path)})
    assert "a kernel" in outcome.stderr


def test_sigterm_shows_the_running_cells_findings_and_leaves_no_folder(write, tmp_path):
    cell = """    run("process.current.unchecked('a kernel'); signal.raise_signal(signal.SIGTERM)")"""
    variables = {"IPYTHONDIR": str(tmp_path), "TMPDIR": str(tmp_path)}
    outcome = python(write("main.py", START + cell), cwd=tmp_path, env=variables)
    assert ("a kernel" in outcome.stderr, list(tmp_path.glob("miscast-*"))) == (True, [])
