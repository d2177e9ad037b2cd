"""Small questions about syntax trees."""

import ast
import math
import re
from contextlib import suppress
from functools import lru_cache

from miscast.source.files import Code, SourceFile

MAX_NAME_LENGTH = 40
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def dotted_name(node: ast.AST) -> str | None:
    """`a.b.c` for a chain of attributes on a name, else None."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (base := dotted_name(node.value)):
        return f"{base}.{node.attr}"
    return None


def calls_of(name: str | None, file: SourceFile) -> list[Code]:
    return [Code(file, call) for call in file.nodes(ast.Call) if callee_name(call) == name]


def callee_name(node: ast.AST) -> str | None:
    """The last part of the name that is called: `zeros` for `torch.zeros(3)`."""
    if not isinstance(node, ast.Call):
        return None
    return node.func.attr if isinstance(node.func, ast.Attribute) else dotted_name(node.func)


def receiver(code: Code) -> Code | None:
    """`x` in `x.method(...)`, unless `x` is an imported module."""
    node = code.node
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and not imported_name(code.at(node.func)):
        return code.at(node.func.value)
    return None


def callee(call: Code) -> Code:
    assert isinstance(call.node, ast.Call)
    return call.at(call.node.func)


def given_to(scope: Code, function: str) -> list[Code]:
    """The first argument of each call of the dotted name, such as `losses.append`."""
    calls = (code for code in scope.walk() if arguments(code))
    return [arguments(call)[0] for call in calls if dotted_name(callee(call).node) == function]


def keyword(code: Code, name: str) -> Code | None:
    if isinstance(code.node, ast.Call):
        return next((code.at(given.value) for given in code.node.keywords if given.arg == name), None)
    return None


def arguments(code: Code) -> list[Code]:
    """A call's positional arguments."""
    return [code.at(argument) for argument in code.node.args] if isinstance(code.node, ast.Call) else []


def argument(call: Code, name: str, position: int) -> Code | None:
    """What a call gives a parameter, by its name or at its position."""
    return keyword(call, name) or next(iter(arguments(call)[position:]), None)


def words_in(node: ast.AST) -> set[str]:
    """What the names and keys in an expression are made of: `batch`, `pad` and `id` for `batch["pad_id"]`."""
    names = (getattr(each, field, None) for each in ast.walk(node) for field in ("id", "attr", "value"))
    return {word.lower() for name in names if isinstance(name, str) for word in _WORD.findall(name)}


def number_in(node: ast.AST) -> float | None:
    """The value of a number that is written out, such as `-1e9`, `float("-inf")` or `math.inf`."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return (number := number_in(node.operand)) and -number
    if isinstance(node, ast.Attribute) and node.attr == "inf":
        return math.inf
    if isinstance(node, ast.Call) and dotted_name(node.func) == "float" and node.args:
        with suppress(ValueError):
            return float(ast.unparse(node.args[0]).strip("'"))
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, int | float) else None


def root_name(node: ast.AST) -> str | None:
    """The variable that a chain of attributes, subscripts and calls starts from."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def is_plain_reference(node: ast.AST) -> bool:
    """Whether the expression only looks a value up, so that it can be written a second time."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, (ast.Constant, ast.Name)) and is_plain_reference(node.value)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and is_plain_reference(node.value))


def short_text(code: Code) -> str | None:
    """The expression on one line, if it is short enough to serve as a name."""
    text = " ".join(code.text.split())
    if len(text) > MAX_NAME_LENGTH:
        text = _outline(code.node) or text
    return text if len(text) <= MAX_NAME_LENGTH else None


def _outline(node: ast.AST) -> str | None:
    """`model(...).sum(...)`: a chain of calls without its arguments."""
    if isinstance(node, ast.Call) and (head := _outline(node.func)):
        return head + ("(...)" if node.args or node.keywords else "()")
    if isinstance(node, (ast.Attribute, ast.Subscript)) and (head := _outline(node.value)):
        return f"{head}.{node.attr}" if isinstance(node, ast.Attribute) else f"{head}[...]"
    return node.id if isinstance(node, ast.Name) else None


def neighbours(statement: Code) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The statements of its block before it, and those from it on."""
    for field in ("body", "orelse", "finalbody"):
        block = getattr(statement.parent_node, field, None)
        if isinstance(block, list) and statement.node in block:
            at = block.index(statement.node)
            return block[:at], block[at:]
    return [], []


def statements_after(statement: Code) -> list[Code]:
    return [statement.at(each) for each in neighbours(statement)[1][1:]]


@lru_cache(maxsize=64)
def imports(file: SourceFile) -> dict[str, str]:
    """The full names behind the names that the file imports."""
    found = {}
    for node in file.nodes(ast.Import, ast.ImportFrom):
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                found[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            found.update({alias.asname or alias.name: prefix + alias.name for alias in node.names})
    return found


def imported_name(code: Code) -> str | None:
    """`numpy.int32` for `np.int32`, when the expression starts from an import."""
    head, dot, rest = (dotted_name(code.node) or "").partition(".")
    full = imports(code.file).get(head) if head else None
    return None if full is None else full + dot + rest


def called_import(code: Code) -> str:
    """The full name of the imported function that is called, or an empty string."""
    return (isinstance(code.node, ast.Call) and imported_name(code.at(code.node.func))) or ""


def spelled(file: SourceFile, full_name: str) -> str | None:
    """How the file's imports let it write `full_name`, or None if they do not."""
    spellings = [
        alias + full_name.removeprefix(target)
        for alias, target in imports(file).items()
        if full_name == target or full_name.startswith(target + ".")
    ]
    return min(spellings, key=len, default=None)
