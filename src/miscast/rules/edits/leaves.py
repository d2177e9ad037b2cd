"""Edits that keep a trainable tensor a leaf."""

import ast
from collections.abc import Iterator

from miscast.model.findings import Fix, Grade
from miscast.rules.shared import spelling
from miscast.source import rewrites
from miscast.source.files import Code
from miscast.source.syntax import arguments, callee_name, keyword, receiver


def convert_before_tracking(conversion: Code) -> Iterator[Fix]:
    """For `make(requires_grad=True).to(device)` and `Parameter(x).to(device)`."""
    made = receiver(conversion)
    if made is None or not conversion.text.startswith(made.text):
        return
    suffix, removal = conversion.text[len(made.text) :], rewrites.replace_method(conversion, "")
    summary = "convert it before it requires gradients"
    if callee_name(made.node) in ("Parameter", "Variable") and arguments(made):
        yield Fix(summary, (*rewrites.append(arguments(made)[0], suffix), *removal), Grade.KEEPS)
    elif callee_name(made.node) == "requires_grad_" and (plain := receiver(made)) is not None:
        yield Fix(summary, (*rewrites.append(plain, suffix), *removal), Grade.KEEPS)
    elif (
        (asked := keyword(made, "requires_grad")) is not None
        and asked.parent is not None
        and (option := _as_option(conversion))
    ) and keyword(made, option.partition("=")[0]) is None:
        yield Fix(summary, (*rewrites.prepend(asked.parent, f"{option}, "), *removal), Grade.KEEPS)
    if isinstance(conversion.statement.node, (ast.Assign, ast.Return)) and callee_name(made.node) != "Parameter":
        yield Fix("make the copy a leaf", rewrites.append(conversion, ".detach().requires_grad_()"), Grade.KEEPS)


def _as_option(conversion: Code) -> str | None:
    given, declared = arguments(conversion), spelling.declaration_in(conversion)
    if declared is not None:
        return None  # another dtype would draw other random numbers
    if callee_name(conversion.node) == "cuda":
        return f"device={given[0].text}" if given else 'device="cuda"'
    device = keyword(conversion, "device") or (given[0] if len(given) == 1 else None)
    return None if device is None else f"device={device.text}"
