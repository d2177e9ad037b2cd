"""A dtype-mismatch inside a PyTorch module that Keras runs under mixed precision."""

import ast
from dataclasses import replace

from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.findings import Finding, Fix, Grade, Note
from miscast.model.operands import Operand, Role
from miscast.source import rewrites
from miscast.source.files import Code, code_at, source_file
from miscast.source.flow import Tracer
from miscast.source.rewrites import Edits
from miscast.source.syntax import called_import, callee_name, imports, spelled

_WRAPPER = "TorchModuleWrapper"


def blame_the_wrapper(finding: Finding, evidence: Evidence) -> Finding:
    """Mixed precision casts a PyTorch module's inputs and not its weights, and would undo a cast before the call."""
    weight = next((each for each in evidence.operands if each.role is Role.WEIGHT), None)
    imported = (name for span in evidence.stack for name in imports(source_file(span.file)).values())
    is_under_keras = finding.got in dtypes.HALF and any(name.partition(".")[0] == "keras" for name in imported)
    module = _module_of(evidence, weight) if is_under_keras else None
    if module is None or finding.wanted is None:
        return finding
    note = Note(f"Keras casts the inputs of this module to {finding.got}, but not its weights", module.span)
    fix = Fix(f"run the module in {finding.wanted}", _in_precision(module, finding.wanted), Grade.KEEPS)
    return replace(finding, origin=module.span, notes=(note,), fixes=(fix,), cause=repr((finding.rule, module.span)))


def _module_of(evidence: Evidence, weight: Operand | None) -> Code | None:
    """Where a Keras layer is given the PyTorch module that owns the weight. Keras wraps it, if the user has not."""
    use = code_at(weight.span) if weight and weight.holder and "module." in weight.holder.path else None
    if use is None:
        return None
    made = next(
        (hop.code for hop in Tracer(evidence.stack).back_from(use) if isinstance(hop.code.node, ast.Call)), None
    )
    if made is None or callee_name(made.node) == _WRAPPER:
        return made
    owner = made.enclosing(ast.ClassDef)
    bases = [owner.at(base).text for base in owner.node.bases] if owner and isinstance(owner.node, ast.ClassDef) else []
    is_in_a_layer = any(base.endswith(("Layer", "Model")) for base in bases)
    return made if is_in_a_layer and not called_import(made).startswith("keras") else None


def _in_precision(module: Code, dtype: str) -> Edits:
    if callee_name(module.node) == _WRAPPER:
        return rewrites.set_keyword(module, "dtype", f'"{dtype}"')
    wrapper = spelled(module.file, f"keras.layers.{_WRAPPER}")
    return rewrites.surround(module, f"{wrapper}(", f', dtype="{dtype}")') if wrapper else ()
