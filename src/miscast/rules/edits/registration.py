"""Edits that let a module know of the layers and tensors that it holds in plain attributes."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from miscast.model import dtypes
from miscast.model.findings import Fix, Grade
from miscast.model.operands import Gap, Operand
from miscast.model.places import Edit
from miscast.rules.edits.attributes import FROZEN, Attribute
from miscast.source import definitions, rewrites
from miscast.source.definitions import Binding
from miscast.source.files import Code, code_at, source_file
from miscast.source.syntax import (
    arguments,
    callee_name,
    dotted_name,
    receiver,
    spelled,
)

_REGISTERING = ("Parameter", "Buffer", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict", "Sequential")
_BORROWING = re.compile(r"copy|load|pretrained|^(eval|requires_grad_|getattr)$")


def assignment_of(gap: Gap, held: Operand) -> Binding | None:
    """The statement that put the unregistered attribute into its module: of several branches, the one that ran."""
    owner = definitions.class_named(source_file(gap.file), gap.owner) if gap.file else None
    found = definitions.attribute_bindings(owner, gap.attribute) if owner else []
    spans = [span for step in held.history for span in step.stack] + list(held.holder.part_built if held.holder else ())
    ran = [code for span in spans if (code := code_at(span))]

    def unlikeliness(binding: Binding) -> tuple[bool, bool]:
        is_ruled_out = any(definitions.are_alternatives(binding.target, code) for code in ran)
        is_registered = callee_name(binding.value.node) in _REGISTERING or binding.target.text[0] in "'\""
        return not is_set_up_once(binding), is_ruled_out or is_registered

    return min(found, key=unlikeliness, default=None)


def is_set_up_once(binding: Binding) -> bool:
    function = binding.target.function
    return function is not None and getattr(function.node, "name", "") in ("__init__", "__post_init__")


def register(gap: Gap, binding: Binding, held: Operand, attribute: Attribute) -> Iterator[Fix]:
    """Let the module know of what it holds, so that it moves it, and trains it if it is trainable."""
    statement, value = binding.target.statement, binding.value
    if binding.path or not isinstance(statement.node, (ast.Assign, ast.AnnAssign)):
        return
    grade = Grade.TRAINS if _is_built_to_be_trained(gap, binding) else Grade.IF_SAME
    requires_grad = held.requires_grad
    if gap.of != "tensors" and (
        attribute.is_updated_by_hand()
        or (gap.of == "modules" and (attribute.is_listed_by_hand() or attribute.gets_no_gradient()))
    ):
        grade = Grade.UNSAFE
    elif gap.is_in_training_mode and (grade is Grade.TRAINS or not requires_grad) and attribute.misses_eval():
        grade = Grade.RESTORES  # `eval()` reaches them at last
    if gap.holds in ("list", "dict") and gap.of != "tensors":
        name = f"{'Module' if gap.of == 'modules' else 'Parameter'}{gap.holds.capitalize()}"
        if container := spelled(value.file, f"torch.nn.{name}"):
            is_empty = value.text in ("[]", "{}", "list()", "dict()")
            edits = (
                rewrites.replace_with(value, f"{container}()")
                if is_empty
                else rewrites.surround(value, f"{container}(", ")")
            )
            purpose = f"in an `nn.{name}`, so that they are moved, trained and saved"
            is_outgrown = attribute.outgrows(name)
            yield Fix(f"keep them {purpose}", edits, Grade.UNSAFE if is_outgrown else grade)
            if is_set_up_once(binding) and (filled := attribute.last_filled()):
                held_in = binding.target.text + ".values()" * (gap.holds == "dict")  # its keys need not be text
                line = f"self.registered_{gap.attribute.lstrip('_')} = {container.replace('Dict', 'List')}({held_in})"
                yield Fix(
                    f"also keep them {purpose.replace('Dict', 'List')}", rewrites.insert_after(filled, line), grade
                )
    elif gap.holds == "tensor" and is_set_up_once(binding) and len(getattr(statement.node, "targets", [0])) == 1:
        if requires_grad and (parameter := spelled(value.file, "torch.nn.Parameter")):
            yield Fix(
                "make it a parameter, so that it is moved and trained",
                rewrites.surround(value, f"{parameter}(", ")"),
                Grade.UNSAFE if attribute.may_hold_no_parameter() else grade,
            )
        elif not requires_grad:
            head = replace(statement.span, end_line=value.span.line, end_column=value.span.column)
            if "(" not in statement.file.text(head):
                # What every new model has anyway stays out of checkpoints, so that existing ones still load.
                is_saved = attribute.belongs_in_checkpoints()
                opening, closing = rewrites.surround(value, "", ")" if is_saved else ", persistent=False)")
                edits = Edit(head, f'self.register_buffer("{gap.attribute}", {opening.text}'), closing
                is_doubtful = attribute.may_hold_no_tensor() or attribute.minds_its_buffers()
                grade = Grade.RESTORES if is_saved else Grade.KEEPS
                grade = Grade.UNSAFE if is_doubtful or _may_be_rounded(held, attribute) else grade
                does = "moves and is saved" if is_saved else "moves"
                yield Fix(f"register it as a buffer, so that it {does} with the module", edits, grade)


def make_trainable(binding: Binding) -> Iterator[Fix]:
    if not binding.path and (parameter := spelled(binding.value.file, "torch.nn.Parameter")):
        yield Fix(
            "make it a parameter, so that it is moved and trained",
            rewrites.surround(binding.value, f"{parameter}(", ")"),
        )


def scale_inside(binding: Binding) -> Iterator[Fix]:
    """`Parameter(x) * 0.02` is a plain tensor, and `Parameter(x * 0.02)` a parameter."""
    product = binding.value
    if isinstance(node := product.node, ast.BinOp) and callee_name(node.left) == "Parameter" and not binding.path:
        made = product.at(node.left)
        if len(given := arguments(made)) == 1 and product.text.startswith(made.text):
            after = replace(product.span, line=made.span.end_line, column=made.span.end_column)
            tail = product.text.removeprefix(made.text)
            edits = (*rewrites.append(given[0], tail), Edit(after, ""))
            yield Fix("scale it before it becomes a parameter", edits, Grade.TRAINS)


def _may_be_rounded(held: Operand, attribute: Attribute) -> bool:
    """Whether a cast of the model would round the buffer unseen. One that this run made is seen by the comparison."""
    holder = held.holder
    if holder is None or holder.model_dtype in dtypes.HALF:
        return False
    return (holder.derived or dtypes.is_float(held.dtype)) and attribute.may_be_cast_down()


def _is_built_to_be_trained(gap: Gap, binding: Binding) -> bool:
    """Whether the owner makes all that the attribute holds. What it is handed, copies or loads may be frozen."""
    owner = binding.target.enclosing(ast.ClassDef) or binding.target
    if FROZEN.search(gap.attribute):
        return False
    if gap.holds == "tensor":
        return "requires_grad" in binding.value.text or f"{binding.target.text}.requires_grad" in owner.text
    holders = {binding.target.text, *filter(None, [dotted_name(binding.value.node)])}
    parts = [] if len(holders) > 1 else [binding.value]
    for code in owner.walk():
        node = code.node
        if callee_name(node) in ("append", "extend", "insert", "update") and (held := receiver(code)):
            parts += arguments(code)[-1:] if held.text in holders else []
        elif isinstance(node, ast.Assign | ast.AugAssign) and node is not binding.target.statement.node:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            is_held = dotted_name(target.value if isinstance(target, ast.Subscript) else target) in holders
            parts += [code.at(node.value)] if is_held else []
    return bool(parts) and all(map(_is_made_there, parts))


def _is_made_there(code: Code) -> bool:
    node = code.node
    if isinstance(node, ast.Name):
        bound = definitions.binding_of(node.id, code)
        is_local = isinstance(bound, Binding) and not bound.path and bound.target.function == code.function
        return is_local and isinstance(bound, Binding) and _is_made_there(bound.value)
    if isinstance(node, ast.Call):
        if callee_name(node) in ("list", "dict", "OrderedDict"):
            return all(
                _is_made_there(code.at(each)) for each in (*node.args, *(given.value for given in node.keywords))
            )
        if callee_name(node) == "deepcopy":
            return _is_one_of_several_clones(code)
        is_derived = (held := receiver(code)) is not None and held.text != "self" and not _is_made_there(held)
        return not is_derived and not _BORROWING.search(callee_name(node) or "")
    inner = [getattr(node, field) for field in ("elt", "left", "right", "body", "orelse") if hasattr(node, field)]
    inner += [node.value] if isinstance(node, ast.DictComp) else getattr(node, "elts", getattr(node, "values", []))
    is_collection = isinstance(node, ast.List | ast.Tuple | ast.Dict | ast.Constant)
    return (is_collection or bool(inner)) and all(_is_made_there(code.at(each)) for each in inner)


def _is_one_of_several_clones(copy: Code) -> bool:
    """A stack is built by copying one layer again and again. A frozen twin copies each layer once."""
    loop = copy.enclosing(ast.For, ast.ListComp, ast.DictComp)
    heads = getattr(loop.node, "generators", [loop.node]) if loop else []
    bound = {each.id for head in heads for each in ast.walk(head.target) if isinstance(each, ast.Name)}
    return bool(heads) and bound.isdisjoint(dotted_name(each) for each in ast.walk(copy.node))
