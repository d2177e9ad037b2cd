"""A device-mismatch in TensorFlow, which copies tensors as needed: compiled code cannot reach a variable elsewhere."""

import ast
from collections.abc import Iterator

from miscast.model.evidence import Evidence
from miscast.model.facts import VariableDevice
from miscast.model.findings import Fix, Grade, Note
from miscast.model.verdicts import Verdict
from miscast.rules.device.device_mismatch import RULE
from miscast.source import rewrites
from miscast.source.files import Code, code_at
from miscast.source.syntax import arguments, callee_name, dotted_name


@RULE.judges
def judge(evidence: Evidence, facts: VariableDevice) -> Verdict | None:
    variable, running = evidence.operands[0], facts.running_on
    start = next((code for step in variable.history for span in step.stack if (code := code_at(span))), None)
    made = start.statement if start else None
    target = dotted_name(made.node.targets[0]) if made and isinstance(made.node, ast.Assign) else None
    name = f"`{target}`" if target else "a variable"
    finding = RULE.draft(
        evidence,
        f"the compiled function runs on {running}, but {name} is on {variable.device}",
        origin=made.span if made else None,
        got=variable.device,
        wanted=running,
        notes=[
            *([Note(f"{name} was made on {variable.device}", made.span)] if made else []),
            Note("under `jit_compile=True`, TensorFlow does not copy variables between devices"),
        ],
        advice="make the variable on the device where the function runs",
        fixes=_fixes(evidence, made) if made else (),
    )
    return Verdict(finding, refusal="a variable cannot be moved once it is made")


def _fixes(evidence: Evidence, made: Code) -> Iterator[Fix]:
    calls = (code for span in evidence.stack if (code := code_at(span)))
    there, here = _device_around(made), next(filter(None, map(_device_around, calls)), None)
    if there is not None and here is not None:
        yield Fix("make it where the function runs", rewrites.replace_with(there, here.text), Grade.KEEPS)
        yield Fix("run the function where the variable is", rewrites.replace_with(here, there.text), Grade.KEEPS)


def _device_around(code: Code) -> Code | None:
    for outer in code.ancestors():
        for item in outer.node.items if isinstance(outer.node, ast.With) else ():
            if callee_name(item.context_expr) == "device":
                return next(iter(arguments(outer.at(item.context_expr))), None)
    return None
