"""Each program runs under python and under miscast, in new interpreters, and must behave the same."""

import pytest
from support.commands import python

PROBE = """
    import atexit, sys, threading, time
    main = sys.modules["__main__"]
    print(sys.argv, sys.path, sorted(globals()), vars(main) is globals())
    print(__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__).__name__, __cached__)
    print(sys.stdin.read(), "torch" in sys.modules, "rich" in sys.modules)
    def annotated(x: int): ...
    print(annotated.__annotations__)
    atexit.register(print, "exit handler")
    threading.Thread(target=lambda: (time.sleep(0.05), print("thread"))).start()
"""
ENDINGS = {
    "status": "raise SystemExit(7)",
    "message": "raise SystemExit('no data')",
    "chained": "def f():\n  try: 1 / 0\n  except Exception as e: raise KeyError('k') from e\nf()",
    "syntax": "x = (1,\nprint(",
    "interrupt": "raise KeyboardInterrupt",
    "hook": "import sys\nsys.excepthook = lambda *a: (print(a[1], sys.exc_info()), sys.exit(5))\nraise OSError('x')",
    "broken hook": "import sys\nsys.excepthook = lambda *a: 1 / 0\nraise OSError('x')",
    "hard exit": "import os\nprint('x', flush=True)\nos._exit(4)",
    "fork": "import os\nif os.fork(): print(os.wait()[1])\nelse: raise SystemExit(1)",
    "closed streams": "import sys\nsys.stderr.close()\nsys.stdout.close()",
    "mocked open": "from unittest import mock\nmock.patch('builtins.open').start()",
}


def assert_same(folder, *program):
    plain = python(*program, cwd=folder, stdin="typed")
    watched = python("-m", "miscast", "run", "--report", "report.json", *program, cwd=folder, stdin="typed")
    *stderr, summary = watched.stderr.splitlines()
    assert (watched.status, watched.stdout, stderr) == (plain.status, plain.stdout, plain.stderr.splitlines())
    assert summary.startswith("miscast: the program was not checked" if plain.status else "miscast: no findings")
    assert (folder / "report.json").exists()


@pytest.mark.parametrize("program", [["app/__main__.py"], ["link.py"], ["app"], ["-m", "app"]], ids=" ".join)
def test_the_program_sees_the_same_interpreter(write, tmp_path, program):
    (tmp_path / "link.py").symlink_to(write("app/__main__.py", PROBE))
    assert_same(tmp_path, *program, "--flag", "two words")


@pytest.mark.parametrize("name", ENDINGS)
def test_the_program_ends_the_same_way(write, tmp_path, name):
    write("main.py", ENDINGS[name])
    assert_same(tmp_path, "main.py")


def test_open_files_are_flushed_after_an_interrupt(write, tmp_path):
    write("main.py", "log = open('log', 'w')\nlog.write('step 1')\nraise KeyboardInterrupt")
    python("-m", "miscast", "run", "main.py", cwd=tmp_path)
    assert (tmp_path / "log").read_text() == "step 1"


def test_modules_named_like_ours_stay_the_programs(write, tmp_path):
    names = ["argparse", "dataclasses", "json", "pickle", "random", "rich", "wrapt"]
    for name in names:
        write(f"{name}.py", f"print('my {name}')")
    write("main.py", f"import {', '.join(names)}")
    assert_same(tmp_path, "main.py")
