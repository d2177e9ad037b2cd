import ast

import pytest

from miscast.source.certainty import is_always_bound, may_be_none
from miscast.source.files import SourceFile


def place_in(text):
    file = SourceFile("train.py", tuple(text.splitlines(keepends=True)))
    return next(code for code in file.walk() if isinstance(code.node, ast.Name) and code.node.id == "HERE")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("d = 1\nHERE", True),
        ("HERE\nd = 1", False),
        ("if a:\n    d = 1\nHERE", False),
        ("if a:\n    d = 1\nelse:\n    d = 2\nHERE", True),
        ("if a:\n    d = 1\nelse:\n    raise E\nHERE", True),
        ("try:\n    import d\nexcept E:\n    pass\nHERE", False),
        ("for d in a:\n    HERE", True),
        ("for d in a:\n    pass\nHERE", False),
        ("with a as d:\n    pass\nHERE", True),
        ("def f():\n    HERE\nd = 1", True),
        ("def f():\n    HERE\nif __name__ == '__main__':\n    d = 1", False),
        ("def f():\n    g(d)\n    HERE\nif __name__ == '__main__':\n    d = 1", True),
        ("if __name__ == '__main__':\n    d = 1\n    def f():\n        HERE", True),
        ("def f():\n    HERE\ndef main():\n    global d\n    d = 1", False),
        ("d = 1\ndef f():\n    if a:\n        d = 2\n    HERE", False),
        ("def f(d):\n    return lambda: HERE", True),
    ],
)
def test_a_name_is_bound_only_if_every_way_binds_it(text, expected):
    assert is_always_bound("d", place_in(text)) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def f(mask=None):\n    HERE", True),
        ("def f(mask, other=None):\n    HERE", False),
        ("def f(*, mask=None):\n    if mask is not None:\n        HERE", False),
    ],
)
def test_an_optional_parameter_may_be_none(text, expected):
    assert may_be_none("mask", place_in(text)) is expected
