"""device-mismatch: an operation was given tensors on different devices."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from miscast.model.evidence import Evidence
from miscast.model.facts import DeviceFault
from miscast.model.findings import Fix, Note, unsafe
from miscast.model.operands import Gap, Holder, Operand, Role
from miscast.model.origins import How
from miscast.model.places import Span
from miscast.model.verdicts import Conversion, Repair, Verdict
from miscast.rules.dialects import dialect_of
from miscast.rules.edits import aliasing, missed_steps, models, registration
from miscast.rules.edits.attributes import Attribute
from miscast.rules.edits.casts import together
from miscast.rules.edits.moves import Move
from miscast.rules.rule import Rule
from miscast.rules.shared import origins, wording
from miscast.rules.shared.wording import name_of, on
from miscast.source.files import code_at

RULE = Rule("device-mismatch", "device")


@dataclass
class _Account:
    """Why the culprit is where it is, and what would change that."""

    origin: Span | None
    notes: list[Note]
    advice: str
    fixes: list[Fix] = field(default_factory=list)


@RULE.judges
def judge(evidence: Evidence, facts: DeviceFault) -> Verdict | None:
    sides = _sides(evidence)
    if sides is None:
        return None
    culprits, anchor, device = sides
    culprit, name = culprits[0], name_of(culprits[0], evidence)
    account = _account(evidence, culprits, anchor, device)
    if anchor is None:
        message = f"{wording.operation_of(evidence)} needs {name} {on(device)}, but it is {on(culprit.device)}"
    else:
        message = f"{name_of(anchor, evidence)} is {on(device)}, but {name} is {on(culprit.device)}"
    finding = RULE.draft(
        evidence,
        message,
        culprits=culprits,
        others=[anchor] if anchor else [],
        origin=account.origin,
        got=culprit.device,
        wanted=device,
        notes=account.notes,
        advice=account.advice,
        fixes=account.fixes,
    )
    moved = [at for at, each in enumerate(evidence.operands) if any(each is culprit for culprit in culprits)]
    return Verdict(finding, Repair(tuple(Conversion(position, device=device) for position in moved)))


def _sides(evidence: Evidence) -> tuple[list[Operand], Operand | None, str] | None:
    """The operands in the wrong place, the one that is in the right place, and that place."""
    for remedy in evidence.remedies or ():
        strays = [evidence.operands[each.operand] for each in remedy.conversions]
        return strays, None, remedy.conversions[0].device or "cpu"
    placed = [operand for operand in evidence.operands if operand.device is not None]
    strict = [operand for operand in placed if not _is_often_legal_on_cpu(operand, evidence)]
    placed = strict if len({operand.device for operand in strict}) > 1 else placed
    if len({operand.device for operand in placed}) < 2:
        return None
    anchor = max((operand for operand in placed if operand.device != "cpu"), key=_firmness)
    on_cpu = next((operand for operand in placed if operand.device == "cpu"), None)
    if on_cpu is not None and _belongs_on_cpu(on_cpu, anchor, evidence):
        anchor = on_cpu
    assert anchor.device is not None
    return [operand for operand in placed if operand.device != anchor.device], anchor, anchor.device


def _is_often_legal_on_cpu(operand: Operand, evidence: Evidence) -> bool:
    is_index = operand.role is Role.INDEX and evidence.operation in ("__getitem__", "__setitem__")
    return operand.device == "cpu" and (is_index or (operand.shape == () and operand.role is not Role.DESTINATION))


def _firmness(operand: Operand) -> int:
    if operand.role in (Role.WEIGHT, Role.DESTINATION):
        return 2
    return int(bool(operand.history) and operand.history[0].how is How.LAYER)


def _belongs_on_cpu(operand: Operand, other: Operand, evidence: Evidence) -> bool:
    """Usually what is on the CPU was left behind. Not so when it was brought there, or is data being looked up."""
    origin = origins.device_origin(evidence, operand)
    if other.role is Role.WEIGHT or origin is None:
        return False
    if origin.step.operation in ("cpu", "to") and origin.step.how is How.MOVED and origin.code is not None:
        if operand.role is Role.WEIGHT:
            is_passing = models.is_moved_to_be_saved(origin.code) or models.is_taken_for_a_copy(evidence, origin.code)
            return not is_passing and not other.requires_grad
        return other.is_optimizer_state or (not other.requires_grad and other.role is not Role.DESTINATION)
    is_lookup = evidence.operation == "__getitem__" and other.role is Role.INDEX and operand.holder is None
    is_made_nearby = bool(evidence.stack) and origin.span.function == evidence.stack[0].function != ""
    return is_lookup and not is_made_nearby and not operand.requires_grad


def _account(evidence: Evidence, culprits: list[Operand], anchor: Operand | None, device: str) -> _Account:
    culprit = culprits[0]
    holder, is_weight = culprit.holder if device != "cpu" else None, culprit.role is Role.WEIGHT
    if holder is not None and holder.gap is not None:
        if account := _unregistered(evidence, culprit, holder.gap, anchor, device):
            return account
    elif holder is not None and (culprit.device == "cpu" or is_weight):
        is_of_a_model = holder.part_built and (holder.part_is_whole_model or is_weight)
        if is_of_a_model or not holder.derived:
            return _model_left_behind(evidence, culprit, holder, anchor, device)
    return _data_left_behind(evidence, culprits, anchor, device)


def _data_left_behind(evidence: Evidence, culprits: list[Operand], anchor: Operand | None, device: str) -> _Account:
    culprit, name = culprits[0], name_of(culprits[0], evidence)
    found = [origins.device_origin(evidence, each) for each in culprits]
    name = origins.variable_behind(evidence, culprit, found[0]) or name
    notes = [origins.device_note(name, found[0], culprit.device)]
    if culprit.discarded is not None:
        notes.append(Note("this returned a moved copy, which was thrown away", culprit.discarded))
    move = dialect_of(evidence).move
    moves = [move(evidence, each, origin, device, anchor) for each, origin in zip(culprits, found, strict=True)]
    fixes, advice = together([each.fixes() for each in moves]), moves[0].advice(name)
    if step := missed_steps.before(moves[0]):
        notes.append(Note(step.explanation))
        fixes, advice = [Fix(step.advice, step.edits), *unsafe(fixes)], step.advice
    if culprit.is_optimizer_state and anchor is not None:
        moved = origins.device_origin(evidence, anchor)
        fixes += models.reload_state(evidence, moved.code) if moved and moved.step.how is How.MOVED else ()
        advice = "the state does not follow the model; reload the optimizer's `state_dict()` after the move"
    if anchor is not None and anchor.holder is not None and culprit.span is None and device != "cpu":
        built = tuple(span for step in culprit.history[:2] for span in step.stack)
        if sooner := list(models.move_sooner(anchor, built)):
            fixes, advice = [*sooner, *fixes], "move the model before building or loading state that belongs to it"
    if anchor is not None and culprit.device == "cpu" and anchor.role is not Role.WEIGHT:
        is_needed = culprit.role is Role.DESTINATION or not (fixes or anchor.requires_grad)
        fixes += move(evidence, anchor, None, "cpu").fixes() if is_needed else []
    if evidence.is_collating:
        advice = "have the dataset return every sample on the CPU, and move the whole batch"
    return _Account(found[0].span if found[0] else None, notes, advice, fixes)


def _unregistered(
    evidence: Evidence, culprit: Operand, gap: Gap, anchor: Operand | None, device: str
) -> _Account | None:
    binding = registration.assignment_of(gap, culprit)
    if binding is None or (gap.of == "tensors" and not registration.is_set_up_once(binding)):
        return None
    attribute, where = f"`self.{gap.attribute}`", binding.target.statement.span
    uses = Attribute(evidence, gap.attribute, binding)
    registered = list(registration.register(gap, binding, culprit, uses))
    container = gap.holds.removeprefix("library ")
    if gap.of != "tensors":
        what = "layers" if gap.of == "modules" else "parameters"
        text = f"{attribute} is a plain {container}, so its {what} are not moved, trained or saved with the model"
        moved = list(Move(evidence, culprit, None, device, anchor).at_use())
        if gap.of == "modules" and culprit.holder is not None:
            moved = [
                *(_model_moves(evidence, culprit.holder, anchor, device) if gap.owner_was_moved else ()),
                *models.move_when_called(evidence, device, anchor),
            ]
        # A move alone would hide that they never learn, or never leave training mode.
        if (culprit.requires_grad and not uses.is_kept_apart()) or (gap.is_in_training_mode and uses.misses_eval()):
            moved = unsafe(moved)
        advice = f"keep the {what} in a container from `torch.nn`, or in an `nn.Module`"
        return _Account(where, [Note(text, where)], advice, [*registered, *moved])
    origin = origins.device_origin(evidence, culprit)
    move = Move(evidence, culprit, origin, device, anchor)
    if gap.holds == "tensor" and uses.follows_a_parameter():
        text = f"{attribute} was taken from a parameter once, so it is neither moved nor trained with that parameter"
        stale = unsafe(move.at_use())
        advice = "take it from the parameter each time that it is needed"
        return _Account(where, [Note(text, where)], advice, [*registration.scale_inside(binding), *stale])
    if gap.holds == "tensor" and not culprit.requires_grad and uses.awaits_training():
        text = f"{attribute} starts as weights do and never changes: a plain tensor is neither moved nor trained"
        advice = "make it an `nn.Parameter` if it is to be learned, or else a buffer"
        fixes = [*registration.make_trainable(binding), *registered, *move.at_use()]
        return _Account(where, [Note(text, where)], advice, unsafe(fixes))
    if gap.holds in ("tensor", "list", "dict") and culprit.requires_grad and not uses.is_kept_apart():
        text = f"{attribute} needs gradients but is no parameter, so it is neither moved nor trained with the model"
        return _Account(where, [Note(text, where)], "make it an `nn.Parameter`", [*registered, *unsafe(move.at_use())])
    if gap.holds == "object" and origin is not None:
        where = origin.span
    plain = "a plain attribute" if gap.holds == "tensor" else f"a plain {container}"
    text = f"{attribute} is {plain} of `{gap.owner}`, and moving a module moves only its parameters and buffers"
    if gap.holds in ("list", "dict") and not gap.owner_was_moved and origin is not None:
        # A collection such as a cache only passes the tensor on, and no move has left it behind.
        where, text = origin.span, f"{attribute} holds it, and it gets its device here. `{gap.owner}` was never moved"
    if aliasing.is_changed_once_handed_over(evidence, origin.code if origin else None):
        registered = []
    fixes = [*registered, *move.at_use()] if gap.owner_was_moved else [*move.at_use(), *registered]
    advice = "keep the tensor in a buffer with `register_buffer`, and build what depends on it when it is needed"
    if anchor is not None and culprit.role is Role.DESTINATION and culprit.device == "cpu":
        fixes += Move(evidence, anchor, None, "cpu").at_use()
    return _Account(where, [Note(text, where)], advice, [*fixes, *move.fixes()])


def _model_left_behind(
    evidence: Evidence, culprit: Operand, holder: Holder, anchor: Operand | None, device: str
) -> _Account:
    built, part = models.constructions(holder), f"`{holder.part_name}`"
    origin = origins.device_origin(evidence, culprit, through_layers=True)
    advice = "move the model with `.to(device)` once all of it is built"
    if origin is not None and origin.step.how is How.MOVED and origin.code is not None:
        note = Note(
            f"the model itself was moved {'to the CPU' if culprit.device == 'cpu' else 'away'} here", origin.span
        )
        if models.is_taken_for_a_copy(evidence, origin.code):
            return _Account(origin.span, [note], "to keep a copy of a model, take it with `copy.deepcopy` first")
        return _Account(origin.span, [note], advice, list(models.move_back(evidence, origin.code, device, anchor)))
    if not built or (origin is not None and _was_replaced(origin.step.stack, holder)):
        account = _data_left_behind(evidence, [culprit], anchor, device)
        moves = [] if holder.part_was_moved else list(_model_moves(evidence, holder, anchor, device))
        if aliasing.is_changed_once_handed_over(evidence, origin.code if origin else None):
            return account
        return replace(account, advice=advice, fixes=[*moves, *account.fixes])
    where = built[0].span
    if any(span.function.rpartition(".")[2] in ("forward", "__call__") for span in holder.part_built):
        note = Note(f"{part} is built anew on every call, after the model was moved, and is never trained", where)
        return _Account(where, [note], "call a layer that is built once, in `__init__`")
    if holder.part_copied:
        text = f"this copy was taken while the model was {on(culprit.device)}, and does not follow it"
    elif holder.part_is_whole_model:
        text = f"the model was left behind: {part} was built {on(culprit.device)}, and never moved"
    else:
        text = f"{part} was built {on(culprit.device)}, and was not moved with the rest of the model"
    return _Account(where, [Note(text, where)], advice, list(_model_moves(evidence, holder, anchor, device)))


def _was_replaced(made: tuple[Span, ...], holder: Holder) -> bool:
    """Whether the module's tensors were swapped for others after it was built."""
    statements = {code.statement for span in holder.part_built if (code := code_at(span))}
    is_built_there = any(code.statement in statements for span in made if (code := code_at(span)))
    return not is_built_there and not holder.part_copied


def _model_moves(evidence: Evidence, holder: Holder, anchor: Operand | None, device: str) -> Iterator[Fix]:
    if holder.part_copied and anchor is not None:
        yield from models.move_sooner(anchor, holder.part_built)
    yield from models.move_when_built(evidence, holder, device, anchor)
    yield from models.move_before_use(evidence, holder, device, anchor)
    yield from models.move_on_the_way(evidence, holder, device, anchor)
