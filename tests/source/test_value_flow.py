"""Where a value can go, and where it can come from, on any path through the source."""

import ast

import pytest

from miscast.source import downstream, upstream
from miscast.source.files import SourceFile
from miscast.source.index import Index


def program(*texts):
    names = ("/project/train.py", "/project/data.py")
    return Index(
        SourceFile(name, tuple(text.splitlines(keepends=True))) for name, text in zip(names, texts, strict=False)
    )


def call_of(index, name):
    return next(code for code in index.walk() if isinstance(code.node, ast.Call) and code.text.startswith(name))


READERS = {
    "a later assignment replaces it": ("x = made()\nearly(x)\nx = other()\nlate(x)", ["early(x)"]),
    "one in a branch may not": ("x = made()\nif flag:\n    x = other()\nlate(x)", ["late(x)"]),
    "the next round of a loop sees it": ("x = 0\nwhile go:\n    early(x)\n    x = made()", ["early(x)"]),
    "a local of another function is another variable": ("def f():\n    x = made()\ndef g(x):\n    late(x)", []),
    "a global is set in a function": ("def f():\n    global x\n    x = made()\ndef g():\n    late(x)", ["late(x)"]),
    "its size is not its value": ("x = made()\nlate(x.shape, len(x), x.size(0), x is None)", []),
    "it goes into a function": ("def f(a, b):\n    one(a)\n    two(b)\nf(0, b=made())", ["two(b)"]),
    "it goes out to every caller": ("def f():\n    return made()\none(f())\ntwo(f())", ["one(f())", "two(f())"]),
    "a loader keeps the fields apart": (
        "for x, y in DataLoader(TensorDataset(other(), made())):\n    one(x)\n    two(y)",
        ["two(y)"],
    ),
    "so does a dataset of the user's": (
        "class Data:\n    def __getitem__(self, i):\n        return {'x': made(), 'y': 0}\n"
        "for batch in DataLoader(Data()):\n    one(batch['x'])\n    two(batch['y'])",
        ["one(batch['x'])"],
    ),
    "a list collects it": ("kept = []\nkept.append(made())\nlate(kept[0])", ["late(kept[0])"]),
    "another class has an attribute of that name": (
        "class A:\n    def f(self):\n        self.w = made()\n        one(self.w)\n"
        "class B:\n    def f(self):\n        two(self.w)",
        ["one(self.w)"],
    ),
    "what is computed from it is followed": ("x = made()\ny = x * 2\nlate(y)", ["late(y)", "x * 2"]),
}


@pytest.mark.parametrize(("text", "expected"), READERS.values(), ids=READERS)
def test_the_readers_of_a_value(text, expected):
    index = program(text)
    reads = downstream.reads(call_of(index, "made"), index, lambda read: False)
    assert sorted(read.by.text for read in reads if not read.only_rearranges) == expected


def test_a_value_is_followed_into_the_file_that_imports_it():
    index = program("from data import table\nlate(table)", "table = made()")
    assert [read.by.text for read in downstream.reads(call_of(index, "made"), index, lambda read: False)] == [
        "late(table)"
    ]


def test_readers_beyond_the_limit_are_said_to_be_unknown():
    index = program("x = made()\n" + "late(x)\n" * 600)
    assert downstream.reads(call_of(index, "made"), index, lambda read: False)[-1].is_unknown


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def f(x):\n    use(x)\nf(torch.ones(1))", False),
        ("def f(x):\n    use(x)\nf(torch.ones(1))\nf(np.ones(1).reshape(1))", True),
        ("def f(x=None):\n    use(x)\nf(torch.ones(1))\nf()", True),
        ("def f(x=None):\n    if x is not None:\n        use(x)\nf()", False),
        ("x = 0.0\nfor step in steps:\n    x += torch.ones(1)\nuse(x)", True),
        ("x = []\nx = torch.stack(x)\nuse(x)", False),
        ("x = torch.ones(1) * 2\nuse(x)", False),
        ("for x in (torch.ones(1), 0.5):\n    use(x)", True),
    ],
)
def test_whether_something_else_than_a_tensor_can_come(text, expected):
    index = program("import torch, numpy as np\n" + text)
    call = call_of(index, "use")
    assert upstream.may_be_no_tensor(call.at(call.node.args[0]), index) is expected
