"""A shortened run names the tensor code that it never reached, and never a line that ran."""

import json
import subprocess
import sys
from textwrap import dedent

import pytest
from support.notebooks import document

CUT = "for batch in torch.utils.data.DataLoader(torch.ones(9, 2)): pass\n"
NEVER = "def never():\n    return torch.ones(1)  # missed\n"


@pytest.fixture
def check(miscast, write):
    """The places must cover the lines marked `# missed`, and no other."""

    def check(program, *flags):
        text = write("a.py", program).read_text()
        outcome = miscast("run", *(flags or ("--max-batches", "2")), "a.py")
        assert outcome.status == 0, outcome.stderr
        listed = {n for place in outcome.report["unreached"] for n in range(place["line"], place["end_line"] + 1)}
        assert listed == {n for n, line in enumerate(text.splitlines(), 1) if line.endswith("# missed")}
        return outcome

    return check


def test_functions_branches_and_what_follows_the_loop(check):
    program = """
        import torch
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        def evaluate(net):
            "Its score."
            score = net(torch.ones(1, 2))  # missed
            print("evaluating")  # missed
            return score.item()  # missed
        def log(text):
            print(text.upper())
        for step in range(1, 1000):
            try:
                model(torch.ones(2)).sum().backward()
            except MemoryError:
                torch.cuda.empty_cache()
            optimizer.step()
            if step % 500 == 0:
                log("half way")
                evaluate(model)  # missed
        torch.save(model, "last.pt")  # missed
        """
    outcome = check(program, "--max-steps", "2", "--strict")
    assert "not reached: `evaluate` (a.py:6-8); a.py:19, 20" in outcome.stderr


ELSEWHERE = {
    "thread": "import threading\nthread = threading.Thread(target=work)\nthread.start(); thread.join()",
    "worker": """
        list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=work, multiprocessing_context="fork"))
        """,
    "child that is killed": """
        import multiprocessing, os
        child = multiprocessing.get_context("fork").Process(target=lambda: (work(), os.kill(os.getpid(), 9)))
        child.start(); child.join()
        """,
    "after an import": "import colorsys, wave, xml.dom.minidom\nwork()",
    "after a failed import": "try: import msilib\nexcept ImportError: work()",
    "torchscript": "torch.jit.script(work)(torch.ones(1))",
}


@pytest.mark.parametrize("place", ELSEWHERE)
def test_code_that_ran_elsewhere_is_not_listed(check, place):
    work = "def work(x=torch.ones(1)):\n    return torch.ones(1) + 1\n"
    check(f"import torch\n{work}{NEVER}{dedent(ELSEWHERE[place])}\n{CUT}")


def test_what_a_native_function_calls_back_in_a_dry_run_is_not_listed(check):
    program = """
        import torch
        def pack(saved):
            return saved.detach()
        def double(number):
            return torch.tensor(number * 2).item()
        def never():
            return torch.ones(1)  # missed
        with torch.autograd.graph.saved_tensors_hooks(pack, pack):
            torch.ones(2, requires_grad=True).sin()
        torch.ones(2).apply_(double)
        for batch in torch.utils.data.DataLoader(torch.ones(9, 2)):
            batch.sin()
            batch.cos()
        """
    check(program, "--dry", "--max-batches", "2")


def test_nothing_that_ran_under_another_tracer_is_listed(miscast, write):
    write("a.py", f"import sys, torch\nassert not sys.gettrace()\nsys.settrace(lambda *_: None)\ntorch.ones(1)\n{CUT}")
    outcome = miscast("run", "--max-batches", "2", "a.py")
    assert (outcome.status, outcome.report["unreached"]) == (0, [])


@pytest.mark.parametrize(("importer", "lines"), [("    import torch", [6]), ("    __import__('torch')", [])])
def test_a_framework_that_is_imported_late(bare_miscast, write, importer, lines):
    program = f"""
def early(model):
    model()
def never(model):
    "Nobody calls it."
    model()
def main():
    early(list)
{importer}
    list(__import__("torch").utils.data.DataLoader(range(9)))
main()
"""
    write("a.py", "# A script.\n" + program.lstrip())
    outcome = bare_miscast("run", "--max-batches", "2", "a.py")
    assert [place["line"] for place in outcome.report["unreached"]] == lines


def test_an_imported_module_is_followed_to_its_end_but_for_its_own_demonstration(miscast, write):
    module = """
        import dataclasses, torch, wave
        @dataclasses.dataclass
        class Options:
            size: int = 1
        class Net(torch.nn.Module):
            def forward(self):
                return torch.ones(1)
        if __name__ == "__main__":
            Net()()
        """
    write("net.py", module)
    write("a.py", f"import torch, net\n{CUT}")
    outcome = miscast("run", "--max-batches", "2", "a.py")
    assert "not reached: `Net.forward` (net.py:7)\n" in outcome.stderr


def test_a_notebook_is_told_by_cell(miscast, tmp_path):
    sources = ["import torch", NEVER, CUT]
    cells = [{"cell_type": "code", "source": source, "metadata": {}, "outputs": []} for source in sources]
    (tmp_path / "a.ipynb").write_text(json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}))
    (place,) = miscast("run", "--max-batches", "2", "a.ipynb").report["unreached"]
    assert (place["cell"], place["line"], place["function"]) == (2, 2, "never")


def test_a_place_does_not_run_on_into_the_next_cell(miscast, tmp_path):
    loop = "import torch\noptimizer = torch.optim.SGD([torch.ones(1)], 0.1)\nwhile True: optimizer.step()"
    (tmp_path / "a.ipynb").write_text(json.dumps(document(loop, "torch.ones(1)", "torch.ones(2)")))
    places = miscast("run", "--max-steps", "1", "a.ipynb").report["unreached"]
    assert [(place["cell"], place["line"], place["end_line"]) for place in places] == [(2, 1, 1), (3, 1, 1)]


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("from base import *", "model(2)  # missed"),
        ("from base import model as net", "net(2)  # missed"),
        ("import base", "base.model(2)  # missed"),
        ("", "from late import go, log\nlog()\ngo()  # missed"),
    ],
)
def test_tensors_from_the_users_own_modules(check, write, first, rest):
    write("base.py", "import torch\nmodel = torch.nn.Linear(2, 1)")
    write("late.py", "from base import *\ndef go():\n    return model(2)\ndef log():\n    print()")
    loop = "optimizer = torch.optim.SGD([torch.ones(1)], 0.1)\nwhile True: optimizer.step()"
    check(f"import torch\n{first}\n{loop}\n{rest}\n", "--max-steps", "1")


def test_lines_are_no_longer_followed_when_python_empties_its_modules(write):
    program = """
        import atexit, sys
        tracing = sys.gettrace
        atexit.register(lambda: print(tracing()))
        import jax
        """
    path = write("a.py", program)
    command = [sys.executable, "-m", "miscast", "run", "--max-steps", "1", path.name]
    assert subprocess.run(command, cwd=path.parent, capture_output=True, text=True, check=True).stdout == "None\n"


def test_a_library_is_traced_where_it_may_call_the_users_methods(check, write):
    write("transformers/__init__.py", "")
    write(
        "transformers/tokenization_utils_base.py",
        """
        class PreTrainedTokenizerBase:
            def __call__(self):
                return self.tokenize()
            def tokenize(self):
                return 1
        """,
    )
    program = """
        import torch
        from transformers.tokenization_utils_base import PreTrainedTokenizerBase
        class Own(PreTrainedTokenizerBase):
            def tokenize(self):
                return torch.ones(1)
        def never():
            return torch.ones(1)  # missed
        PreTrainedTokenizerBase()(), Own()()
        for batch in torch.utils.data.DataLoader(torch.ones(9, 2)):
            torch.nn.functional.relu(batch)
            batch.cos()
        """
    write("pyproject.toml", '[tool.miscast]\nlibrary-paths = ["transformers"]')
    check(program, "--dry", "--max-batches", "2")
