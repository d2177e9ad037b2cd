"""out-of-memory: the job does not fit the card."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from miscast.model.cards import CARDS
from miscast.model.evidence import Evidence
from miscast.model.facts import Holding, OutOfMemory
from miscast.model.findings import Label, Note
from miscast.model.memory import MARGIN, Parts, fit_of
from miscast.model.places import Span
from miscast.model.sizes import size_text
from miscast.model.verdicts import Repair, Verdict
from miscast.rules.rule import Rule

RULE = Rule("out-of-memory", "memory")

BAR_WIDTH = 24
MAX_LINES = MAX_ADVICE = 3
NOTABLE = 0.1  # of the peak

_EIGHTHS = " ▏▎▍▌▋▊▉"
_PHASES = {"forward": "the forward pass", "backward": "the backward pass", "update": "the optimizer's update"}


@RULE.judges
def judge(evidence: Evidence, facts: OutOfMemory) -> Verdict:
    notes = [Note(_breakdown(facts)), *_lines(facts, evidence.location), *map(Note, _caveats(facts))]
    remedies = list(_remedies(facts))[:MAX_ADVICE]
    finding = RULE.draft(evidence, _headline(facts), notes=notes, advice="\n".join([*remedies, *_cards(facts)]) or None)
    step = f"step {facts.step:,}" if facts.step and facts.phase != "evaluation" else None
    when = " of ".join(filter(None, (_PHASES.get(facts.phase or "", facts.phase), step)))
    text = f"no room for {size_text(facts.request)} more" + (f", in {when}" if when else "")
    labels = (Label(evidence.location, text, primary=True),) if evidence.location else ()
    finding = replace(finding, labels=labels, framework_message=None)
    return Verdict(finding, Repair() if facts.went_on else None)


def _sum(facts: OutOfMemory, is_wanted: Callable[[Holding], object] = bool) -> int:
    return sum(holding.size for holding in facts.holdings if is_wanted(holding))


def _parts(facts: OutOfMemory) -> Parts:
    return Parts(*(sum(each.size for each in facts.holdings if each.part == part) for part in Parts._fields))


def _is_whole(facts: OutOfMemory) -> bool:
    return facts.went_on and not facts.is_rising and not facts.leak


def _headline(facts: OutOfMemory) -> str:
    total, room = _sum(facts), size_text(facts.capacity)
    need = size_text(total if total > facts.capacity else facts.reserved)
    need = ("just over " if need == room else "" if _is_whole(facts) else "at least ") + need
    where = f" on {facts.device}" if facts.device else ""
    has = (
        f"the program allows itself {room}" if facts.capacity < facts.card.usable else f"{facts.card.title} has {room}"
    )
    return f"the job needs {need}{where}, and {has}"


def _breakdown(facts: OutOfMemory) -> str:
    parts = _parts(facts)
    rows = [
        f"{name:<11} {size_text(size):>10}  {_bar(size / max(parts)):<{BAR_WIDTH}}  {_detail(name, size, facts)}"
        for name, size in parts._asdict().items()
        if size >= max(parts) / 1000
    ]
    heading = "at the peak" if facts.went_on else "when it ran out"
    return "\n".join([f"the memory {heading}", *(row.rstrip() for row in rows)])


def _bar(share: float) -> str:
    whole, eighths = divmod(max(round(share * BAR_WIDTH * 8), 1), 8)
    return "█" * whole + _EIGHTHS[eighths].strip()


def _detail(part: str, size: int, facts: OutOfMemory) -> str:
    if part == "optimizer" and (temporary := _sum(facts, lambda each: each.is_temporary)) >= size * NOTABLE:
        return f"{size_text(temporary)} of it only during the update"
    layers: Counter[str] = Counter()
    for holding in facts.holdings:
        if holding.part == part == "activations" and holding.layer:
            layers[holding.layer] += holding.size
    shown = [(layer, held) for layer, held in layers.most_common(2) if held >= size * NOTABLE]
    return ", ".join(f"{size_text(held)} in `{layer}`" for layer, held in shown)


def _lines(facts: OutOfMemory, location: Span | None) -> Iterator[Note]:
    """The user's lines that took the most. Those of the model's own state would tell nothing."""
    sizes: Counter[tuple[str, int, str]] = Counter()
    places: dict[tuple[str, int, str], Span] = {}
    for holding in sorted(facts.holdings, key=lambda each: -each.size):
        if holding.place and holding.part in ("activations", "other"):
            key = holding.place.file, holding.place.line, holding.part
            sizes[key] += holding.size
            places.setdefault(key, holding.place)
    notable = [(key, size) for key, size in sizes.most_common(MAX_LINES) if size >= _sum(facts) * NOTABLE]
    for key, size in notable:
        if len(notable) > 1 or location is None or key[:2] != (location.file, location.line):
            yield Note(
                f"{size_text(size)} of {'other tensors' if key[2] == 'other' else key[2]} comes from here", places[key]
            )


def _caveats(facts: OutOfMemory) -> Iterator[str]:
    total = _sum(facts)
    if total <= facts.capacity:
        yield f"the tensors take {size_text(total)}, and the rest is gaps between them that the allocator cannot use"
    if facts.is_compiled and _parts(facts).activations >= total * NOTABLE:
        yield "`torch.compile` ran eagerly here, and compiled code often keeps fewer activations"
    if not facts.went_on:
        yield "the run ended here, so the job may need more: --keep-going counts on"
        return
    if total <= facts.capacity * (1 + MARGIN) and _is_whole(facts):
        yield "that is close: the difference is within the error of the count"
    if facts.has_limits:
        yield "this covers only the shapes that the run saw within its limits"


def _remedies(facts: OutOfMemory) -> Iterator[str]:
    """Mistakes come first, then what costs nothing, and last what changes the training."""
    parts, total = _parts(facts), _sum(facts)
    notable, excess = total * NOTABLE, total - facts.capacity * (1 - MARGIN)
    if leak := facts.leak:
        grows = f"`{'.'.join(leak.path)}` keeps {size_text(leak.growth)} more with each round of a loop"
        kept = "their graphs" if leak.keeps_graphs else "that"
        yield f"{grows}, and the first rounds fitted: have it let go of {kept}"
        return
    if facts.is_rising:
        yield "something of every batch stays on the GPU until the pass ends: have it reduced, or moved to the CPU"
        yield "in a `Trainer` of Transformers, set `preprocess_logits_for_metrics` or `eval_accumulation_steps`"
        return
    if total <= facts.capacity:
        yield "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True closes most of the gaps"
    in_eval = _sum(facts, lambda each: each.records_in_eval and each.part == "activations")
    if in_eval >= max(notable, parts.activations / 2):
        yield f"a model in evaluation mode keeps {size_text(in_eval)} for gradients: `torch.no_grad()` drops that"
        excess -= in_eval
    if (loaded := _sum(facts, lambda each: each.is_loaded and each.part == "other")) >= notable:
        yield f'{size_text(loaded)} of a loaded file stays on the GPU: load it with `map_location="cpu"`, or `del` it'
        excess -= loaded
    if (temporary := _sum(facts, lambda each: each.is_temporary)) >= notable:
        yield f"`fused=True` or `foreach=False` in the optimizer saves up to {size_text(temporary)} in its update"
        excess -= temporary
    if excess <= 0:
        return
    if parts.other - loaded >= max(notable, excess):
        yield "keep the data on the CPU and move one batch at a time, and `del` large tensors that are done with"
    elif parts.activations - in_eval >= excess and _least_to_train(parts) <= facts.capacity:
        yield from _for_activations(facts, parts, excess)
    else:
        yield from _for_the_model(facts, parts, excess)


def _least_to_train(parts: Parts) -> float:
    """The gradients are often gone at the peak, and come back. Adam keeps two numbers for each."""
    return parts.parameters + parts.optimizer + max(parts.gradients, min(parts.parameters, parts.optimizer / 2))


def _for_activations(facts: OutOfMemory, parts: Parts, excess: float) -> Iterator[str]:
    share = 1 - excess / parts.activations
    trains = facts.phase != "evaluation" and bool(facts.step or parts.gradients or facts.phase == "backward")
    if share >= NOTABLE / 2:
        keeps = ", and gradient accumulation keeps the step's size" * trains
        yield f"the activations would fit with a batch of about {share:.0%} of this size{keeps}"
    else:
        yield "the activations would fit only with a far smaller batch, or shorter inputs"
    in_forward = _sum(facts, lambda each: each.part == "activations" and each.layer)
    if trains and not facts.is_checkpointed and in_forward >= parts.activations / 2:
        yield "gradient checkpointing would drop most of the activations"
    if _has_float32_weights(facts) and not _sum(facts, lambda each: each.is_autocast):
        yield f"`torch.autocast` in {_half(facts)} would make the activations up to half as large"


def _for_the_model(facts: OutOfMemory, parts: Parts, excess: float) -> Iterator[str]:
    if parts.gradients + parts.optimizer + parts.activations >= excess:
        yield (
            "no batch size is small enough: train fewer parameters, as LoRA does, use an optimizer with less state, "
            "or shard the model with FSDP"
        )
    elif parts.parameters >= parts.other:
        narrower = f"{_half(facts)}, 8 bits" if _has_float32_weights(facts) else "8 bits"
        yield f"the parameters are too large: load them in {narrower} or 4 bits, or spread them over several GPUs"
    else:
        yield "keep the data on the CPU and move one batch at a time"


def _has_float32_weights(facts: OutOfMemory) -> bool:
    return _sum(facts, lambda each: each.is_float32) > _parts(facts).parameters / 2


def _half(facts: OutOfMemory) -> str:
    return "bfloat16" if facts.card.has_bfloat16 else "float16"


def _cards(facts: OutOfMemory) -> Iterator[str]:
    """Only a run that went on knows the job's whole need."""
    if not _is_whole(facts):
        return
    cards = sorted((card for card in CARDS.values() if card.usable > facts.capacity), key=lambda card: card.usable)
    fits = {card.name: fit_of(max(facts.reserved, _sum(facts)), card.usable) for card in cards}
    names = [name + " (close)" * (fit == "close") for name, fit in fits.items() if fit != "does not fit"]
    yield (
        f"as it is, the job would fit on: {', '.join(names)}"
        if names
        else "as it is, the job fits none of the known cards"
    )
