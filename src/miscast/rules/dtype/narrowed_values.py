"""narrowed-values: JAX or TensorFlow turned 64-bit data into 32 bits, and the values do not fit."""

import ast
from collections.abc import Iterator

from miscast.model.evidence import Evidence
from miscast.model.facts import LateCast, Narrowed
from miscast.model.findings import Fix, Note
from miscast.model.verdicts import Verdict
from miscast.rules.rule import Rule
from miscast.rules.shared import spelling, wording
from miscast.source import rewrites
from miscast.source.files import Code, SourceFile, code_at, source_file
from miscast.source.rewrites import Edits
from miscast.source.syntax import arguments, callee_name, imports, spelled

RULE = Rule("narrowed-values", "dtype", "warning")
_OPTION = "jax_enable_x64"


@RULE.judges
def judge(evidence: Evidence, facts: Narrowed) -> Verdict | None:
    data, narrow = evidence.operands[0], facts.dtype
    is_off = not facts.is_64_bit_mode
    name = wording.name_of(data, evidence) if data.span else "an array"
    why = "JAX makes every array 32 bits wide unless 64-bit mode is on, and gives no warning"
    smaller = "subtract an offset" if narrow == "float32" else "number the values from 0"
    finding = RULE.draft(
        evidence,
        f"{name} is narrowed from {data.dtype} to {narrow}, so {wording.change_in(facts.damage)}",
        culprits=[data],
        origin=evidence.location,
        got=narrow,
        wanted=data.dtype,
        notes=[Note(why)] if is_off else [],
        advice=f"keep it in {data.dtype}{f' by setting `{_OPTION}`' * is_off}, or {smaller} in NumPy first",
        fixes=_fixes(evidence, is_off),
    )
    return Verdict(finding)


@RULE.judges
def judge_late_cast(evidence: Evidence, facts: LateCast) -> Verdict | None:
    """Python floats became float32 before the program cast them to float64."""
    numbers = evidence.operands[0]
    given = code_at(numbers.span)
    conversion = given.parent if given else None
    if given is None or conversion is None:
        return None
    written = spelling.literal(given.file, "float64", "tensorflow") or '"float64"'
    if callee_name(conversion.node) != "cast":
        edits = rewrites.set_keyword(conversion, "dtype", written)
    elif constant := spelled(given.file, "tensorflow.constant"):
        edits = rewrites.surround(given, f"{constant}(", f", dtype={written})")
    else:
        edits = ()
    name = wording.name_of(numbers, evidence)
    finding = RULE.draft(
        evidence,
        f"{name} is float32 before it is cast to float64, so {wording.change_in(facts.damage)}",
        origin=conversion.span,
        got="float32",
        wanted="float64",
        notes=[Note("TensorFlow makes float32 of Python floats, and a cast cannot bring digits back", conversion.span)],
        advice="ask for float64 where the numbers become a tensor",
        fixes=[Fix("make it float64 in the first place", edits)],
    )
    return Verdict(finding)


def _fixes(evidence: Evidence, is_off: bool) -> Iterator[Fix]:
    wide, call = evidence.operands[0].dtype, code_at(evidence.location)
    declared = spelling.declaration_in(call) if call else None
    is_asked_for = declared is not None and declared.dtype != wide
    widened = spelling.correct(declared, wide) if declared and is_asked_for else ()
    if not is_off:
        yield Fix(f"keep it in {wide}", widened)
        return
    files = [source_file(path) for path in dict.fromkeys(span.file for span in reversed(evidence.stack))]
    settings = [code for file in files for code in file.walk() if _sets_the_option(code)]
    summary = "turn on 64-bit mode, which also makes float64 and int64 the defaults"
    if settings:  # someone chose this
        yield Fix(summary, (*rewrites.replace_with(arguments(settings[0])[1], "True"), *widened))
    elif edits := next(filter(None, map(_enable, files)), ()):
        yield Fix(summary, (*edits, *widened))


def _sets_the_option(code: Code) -> bool:
    given = arguments(code)
    return len(given) == 2 and getattr(given[0].node, "value", None) == _OPTION


def _enable(file: SourceFile) -> Edits:
    """The option is read when an array is made, so it goes right after the imports."""
    body, last = file.tree.body, None
    for statement in body:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            last = statement
        elif last is not None and _imports_jax(body[: body.index(statement)]):
            break
    if last is None or not any(name.partition(".")[0] in ("jax", "keras") for name in imports(file).values()):
        return ()
    update = spelled(file, "jax.config.update")
    line = f'\n{update or "jax.config.update"}("{_OPTION}", True)'
    return rewrites.insert_after(Code(file, last), line if update else f"import jax\n{line}")


def _imports_jax(statements: list[ast.stmt]) -> bool:
    imported = (each for each in statements if isinstance(each, (ast.Import, ast.ImportFrom)))
    return any(name in ast.unparse(each) for each in imported for name in ("jax", "keras"))
