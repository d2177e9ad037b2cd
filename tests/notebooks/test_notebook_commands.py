"""`miscast run` and `miscast fix` on notebooks."""

import json
import subprocess

import nbformat
import pytest
from support.commands import python
from support.notebooks import FORMS, Markdown, code, document, jupyter

SETUP = """
    %matplotlib inline
    import numpy as np, torch
    from torch import nn
    device = "cuda" if torch.cuda.is_available() else "cpu"
"""
MODEL = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 2)
            self.scale = torch.ones(2)

        def forward(self, x):
            return self.fc(x) * self.scale
"""
OLD_MODEL = "class Net(nn.Module):\n    def __init__(self):\n        self.scale = torch.zeros(2)"


def faulty(model=MODEL, data="%time x = torch.from_numpy(np.ones((4, 3))).to(device)  # é"):
    use = "%%time\nprint(model(x).shape)"
    return document(
        Markdown("# Título"), code(SETUP), "", OLD_MODEL, code(model), "  model = Net().to(device)", data, use
    )


FIXED = faulty(
    MODEL.replace("self.scale = torch.ones(2)", 'self.register_buffer("scale", torch.ones(2), persistent=False)'),
    "%time x = torch.from_numpy(np.ones((4, 3))).float().to(device)  # é",
)


@pytest.fixture
def save(tmp_path):
    def save(book, form=jupyter, name="book.ipynb"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(form(book))
        return path

    return save


def where(place):
    return place["file"], place["cell"], place["line"], place["column"]


def test_findings_name_cell_and_line_with_origins_in_other_cells(miscast, save):
    save(faulty())
    outcome = miscast("run", "--keep-going", "book.ipynb")
    dtype, device = outcome.of("error")
    assert (outcome.status, outcome.stdout) == (1, "torch.Size([4, 2])\n")
    assert [where(dtype["location"]), where(dtype["origin"])] == [("book.ipynb", 5, 8, 16), ("book.ipynb", 7, 1, 11)]
    assert where(device["origin"])[:3] == ("book.ipynb", 5, 5)
    assert "--> book.ipynb:cell 5:8:16 in Net.forward\n 8 |         return self.fc(x)" in outcome.stderr
    assert " 1 + %time x = torch.from_numpy(np.ones((4, 3))).float().to(device)" in outcome.stderr
    assert "called from book.ipynb:cell 8:2" in outcome.stderr


def test_a_line_that_a_note_mentions_is_named_by_cell(miscast, save):
    save(document(code(SETUP), "\nlayer = nn.Linear(2, 2).double().to(device)"))
    (note,) = miscast("run", "book.ipynb").findings
    assert "(book.ipynb:cell 2:2)" in note["message"]


def test_the_formats_for_ci_name_the_cell_and_claim_no_line_of_the_file(miscast, save):
    save(faulty())
    annotation = miscast("run", "--format", "github", "book.ipynb").stderr
    assert "file=book.ipynb::" in annotation and "book.ipynb:cell 5:8:16" in annotation
    result = json.loads(miscast("run", "--format", "sarif", "book.ipynb").stderr)["runs"][0]["results"][0]
    assert result["message"]["text"].startswith("cell 5, line 8: ")
    assert "region" not in result["locations"][0]["physicalLocation"]


@pytest.mark.parametrize("form", ["jupyter", "kaggle", "crlf cells"])
def test_a_fix_changes_only_the_lines_at_fault(miscast, save, form):
    path = save(faulty(), FORMS[form])
    outcome = miscast("fix", "--write", "book.ipynb")
    assert outcome.status == 0, outcome.stderr
    assert path.read_bytes() == FORMS[form](FIXED)
    assert [where(each["location"])[1:3] for each in outcome.of("error")] == [(5, 8), (5, 8)]
    assert " 5 -         self.scale = torch.ones(2)" in outcome.stderr
    nbformat.validate(nbformat.read(path, as_version=4))


def test_the_diff_applies_to_the_notebook_which_is_otherwise_left_alone(miscast, save, tmp_path):
    path = save(faulty(), name="books/book.ipynb")
    outcome = miscast("fix", "books/book.ipynb")
    assert (outcome.status, path.read_bytes()) == (1, jupyter(faulty()))
    subprocess.run(["git", "apply"], input=outcome.stdout.encode(), cwd=tmp_path, check=True)
    assert path.read_bytes() == jupyter(FIXED)


def test_a_module_that_a_cell_writes_is_not_patched(miscast, save, write, tmp_path):
    source = "import torch\ntorch.nn.Linear(2, 2)(torch.ones(2, dtype=torch.float64))\n"
    helper = write("helper.py", source)
    save(document(f"%%writefile helper.py\n{source}", "import helper"))
    outcome = miscast("fix", "--write", "book.ipynb", env={"IPYTHONDIR": str(tmp_path / "ipython")})
    assert (outcome.status, outcome.stdout, helper.read_text()) == (1, "", source)
    assert "the edit belongs in that cell" in outcome.stderr


def test_a_comment_silences_a_line_of_a_cell(miscast, save):
    uses = ["x.to(device)  # miscast: ignore\nprint(x)", "x.to(device)\nprint(x)"]
    save(document(code(SETUP), "x = torch.ones(2)", *uses))
    assert [each["location"]["cell"] for each in miscast("run", "book.ipynb").findings] == [4]


def test_magics_run_in_the_notebooks_folder_and_installs_do_not(bare_miscast, save, tmp_path):
    cells = [
        "%%writefile helper.py\nVALUE = 3",
        "!pip install torch==1.0\n%env COLOUR=red",
        "import helper, os\nheard = !echo {helper.VALUE} $$COLOUR\nprint(heard, os.path.basename(os.getcwd()))",
        "%%capture kept\nprint('hidden')",
        "pwd",
        "print(repr(kept.stdout), __name__, '__file__' in globals())",
    ]
    save(document(*cells), name="books/book.ipynb")
    outcome = bare_miscast("run", "books/book.ipynb", env={"IPYTHONDIR": str(tmp_path / "ipython")})
    assert outcome.stdout.splitlines()[-2:] == ["['3 red'] books", "'hidden\\n' __main__ False"]
    assert outcome.status == 0 and "cell 2: skipped `pip install torch==1.0`" in outcome.stderr


def test_the_shell_for_magics_acts_as_a_kernels_does(bare_miscast, save, tmp_path):
    cells = [
        "import sys\nfrom gzip import open\nOut = 'mine'",
        "%gui qt",
        "print(Out, open.__module__, any('elsewhere' in folder for folder in sys.path))",
        "exit()",
    ]
    save(document(*cells))
    variables = {"IPYTHONDIR": str(tmp_path / "ipython"), "VIRTUAL_ENV": str(tmp_path / "elsewhere")}
    outcome = bare_miscast("run", "book.ipynb", env=variables)
    assert (outcome.status, outcome.stdout) == (0, "mine gzip False\n")


def test_an_error_that_a_magic_only_shows_is_a_finding(miscast, save, write, tmp_path):
    write("train.py", "import torch\ntorch.ones(2).cuda() + torch.ones(2)")
    write("other.py", "1 / 0")
    save(document("%run train.py", "%run other.py", "print('on')"))
    outcome = miscast("run", "book.ipynb", env={"IPYTHONDIR": str(tmp_path / "ipython")})
    assert (outcome.status, [each["location"]["file"] for each in outcome.findings]) == (1, ["train.py"])
    assert "ZeroDivisionError" in outcome.stdout and outcome.stdout.endswith("on\n")


def test_plain_cells_run_as_in_a_kernel_without_ipython(bare_miscast, save):
    cells = [
        "from __future__ import annotations\nimport asyncio, inspect, sys",
        "def f(x: Missing):\n    return x",
        "queue = asyncio.Queue()\nawait queue.put(1)",
        "%%capture\nprint('hidden')",
        {"source": "1 / 0", "metadata": {"tags": ["raises-exception"]}},
        {"source": "print('skipped')", "metadata": {"tags": ["skip-execution"]}},
        {"source": "SELECT 1", "metadata": {"vscode": {"languageId": "sql"}}},
        "display(await queue.get())\nprint(inspect.getsource(f), sys.argv[1:], 'IPython' in sys.modules)",
    ]
    save(document(*cells))
    outcome = bare_miscast("run", "book.ipynb", "-x")
    assert (outcome.status, outcome.stdout) == (0, "1\ndef f(x: Missing):\n    return x\n ['-x'] False\n")


@pytest.mark.parametrize(("source", "error"), [("x = 0\n1 / x", "ZeroDivisionError"), ("x = 0\n1 / (x", "SyntaxError")])
def test_another_error_stops_the_run_at_its_cell_and_line(bare_miscast, save, source, error):
    save(document("print('first')", Markdown("text"), source, "print('last')"))
    outcome = bare_miscast("run", "book.ipynb")
    assert (outcome.status, outcome.stdout, outcome.findings) == (1, "first\n", [])
    assert 'book.ipynb:cell 3", line 2' in outcome.stderr and source[6:] in outcome.stderr and error in outcome.stderr


def test_bad_input_is_a_usage_error(bare_miscast, save, write):
    write("broken.ipynb", "{")
    outcome = bare_miscast("fix", "broken.ipynb")
    assert outcome.status == 2 and "cannot run 'broken.ipynb': it is not valid JSON" in outcome.stderr
    path = save(document("x = 1"))
    assert bare_miscast("run", "--output", "book.ipynb", write("a.py", "")).status == 2
    assert path.read_bytes() == jupyter(document("x = 1"))


def test_magics_without_ipython_say_what_to_install(save, tmp_path):
    save(document("x = 1", "%cd data"))
    program = "import sys; sys.modules['IPython'] = None; from miscast.cli import main; sys.exit(main())"
    outcome = python("-c", program, "run", "book.ipynb", cwd=tmp_path)
    assert outcome.status == 2 and "cell 2 need IPython (pip install ipython)" in outcome.stderr


def test_a_cell_prints_any_text_in_any_locale(save, tmp_path):
    save(document("print('é')"))
    outcome = python("-m", "miscast", "run", "book.ipynb", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert (outcome.status, outcome.stdout) == (0, "\\xe9\n")


def test_a_script_loads_nothing_of_this(write, tmp_path):
    write("a.py", "import sys\nprint([m for m in sys.modules if 'notebook' in m or m.startswith('miscast.api')])")
    assert python("-m", "miscast", "run", "a.py", cwd=tmp_path).stdout == "[]\n"
