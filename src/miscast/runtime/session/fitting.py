"""Whether the job fits its card, said only as firmly as the run allows."""

from collections.abc import Sequence
from dataclasses import replace

from miscast.model import made_up
from miscast.model.cards import CARDS, Card
from miscast.model.findings import Report, Unchecked
from miscast.model.memory import Fit, FitVerdict, GpuMemory, fit_of
from miscast.model.progress import Progress
from miscast.model.settings import Settings
from miscast.model.sizes import size_text
from miscast.report.text_format import counted
from miscast.runtime.records.events import Cut

_UNCOUNTED = {"tensorflow": "TensorFlow", "jax": "JAX"}
# An allocator with room to spare keeps far more than it needs, and gives that back under pressure.
_LASTING_OVERHEAD = 1.1


def with_verdict(
    report: Report, progress: Progress, cuts: Sequence[Cut], settings: Settings, crowds: Sequence[Sequence[GpuMemory]]
) -> Report:
    """A crowd is the processes that shared a GPU."""
    if settings.card_name or settings.memory:
        report = replace(report, card=settings.card_name or size_text(settings.card.total))
    if report.memory:
        verdict = _judge(report, progress, cuts, _overcrowding(crowds, settings.card))
        if cuts and verdict.fit in ("fits", "close"):
            report = replace(report, ending=(*report.ending, "The memory covers only the shapes that the run saw."))
        return replace(report, fit=verdict)
    others = " and ".join(title for name, title in _UNCOUNTED.items() if name in report.versions)
    if others and report.device == "cuda" and "torch" in report.versions:  # a library may only have imported one
        reason = f"the program put nothing on the GPU with PyTorch, and it is not done for {others}"
    elif others:
        reason = f"that is done only for PyTorch, and not for {others}"
    elif report.internal_errors:
        reason = "miscast had an internal error"
    elif report.device != "cuda":
        reason = "that needs PyTorch on the virtual CUDA device"
    else:
        reason = "the program put nothing on the GPU" + (" before it ended" if _broke_off(report, cuts) else "")
    if report.card and others:
        report = replace(report, unchecked=(*report.unchecked, Unchecked(f"the memory of {others} was not counted")))
    return replace(report, fit=FitVerdict("unknown", f"Memory was not counted: {reason}."))


def _judge(report: Report, progress: Progress, cuts: Sequence[Cut], overcrowding: str | None) -> FitVerdict:
    fullest = max(report.memory, key=_needed)
    needed, capacity = _needed(fullest), fullest.capacity
    amount = f"{size_text(fullest.allocated)} of {size_text(capacity)}"
    amount += " on the fullest GPU" if len(report.memory) > 1 else ""
    if fullest.allocated > capacity:  # the run went on as if there were room
        needs = "at least " * (_broke_off(report, cuts) or _keeps_growing(report)) + size_text(fullest.allocated)
        return FitVerdict("does not fit", f"It does not fit: it needs {needs}, with room for {size_text(capacity)}.")
    if any(finding.rule == "out-of-memory" for finding in report.findings):
        return FitVerdict("does not fit", "It does not fit.")
    if doubt := _doubt(report, progress, cuts) or overcrowding:
        return FitVerdict("unknown", f"Whether it fits is not known: it took {amount}, but {doubt}.")
    amount += f" in {counted(report.steps, 'step')}" if report.steps else ""
    amount += " and the start of a second" if progress.is_enough and report.steps == 1 else ""
    fit: Fit = fit_of(min(needed, capacity), capacity)
    if fit == "close":
        return FitVerdict(fit, f"It is close: {amount}, which is within the error of the count.")
    is_partial = bool(cuts or any(item.message != made_up.VALUES for item in report.unchecked))
    amount += ", though the shapes that were made up may be larger" if made_up.has(report, made_up.SHAPE) else ""
    sentence = f"{'What ran' if is_partial else 'It'} fits: {amount}."
    if report.unreached:
        sentence += " The code that was not reached may fail, or need more."
    elif report.outcome == "stopped":  # what a library would do later is on no list
        sentence += " A later step or evaluation may need more."
    if not report.card:
        sentence += _smallest_cards(needed)
    return FitVerdict(fit, sentence)


def _doubt(report: Report, progress: Progress, cuts: Sequence[Cut]) -> str | None:
    if report.internal_errors:
        return "miscast had an internal error"
    if _broke_off(report, cuts):
        has_error = any(finding.severity == "error" for finding in report.findings)
        if report.outcome == "stopped":
            return "it was stopped early"
        return "it stopped at the error" if has_error and report.outcome == "failed" else "it did not get through"
    if _keeps_growing(report):
        return "its memory keeps growing"
    if cuts and progress.has_optimizer and progress.steps < 2 and not progress.is_enough:
        return "the run ended before a second step, when activations meet the optimizer's state"
    return None


def _overcrowding(crowds: Sequence[Sequence[GpuMemory]], card: Card) -> str | None:
    """Each process is counted by itself, and has a context of its own. Their peaks need not coincide."""
    totals = ((sum(_needed(gpu) + card.context for gpu in crowd), len(crowd)) for crowd in crowds)
    total, count = max(totals, default=(0, 0))
    if fit_of(total, card.total) == "fits":
        return None
    return f"{count} processes share the GPU, and their peaks come to {size_text(total)}"


def _keeps_growing(report: Report) -> bool:
    return made_up.has(report, made_up.RISING) or any(finding.rule == "memory-growth" for finding in report.findings)


def _broke_off(report: Report, cuts: Sequence[Cut]) -> bool:
    stop = next((cut.limit for cut in cuts if cut.stopped), None)
    return report.ended_badly or (report.outcome == "stopped" and stop != "--max-steps")


def _needed(gpu: GpuMemory) -> int:
    return max(gpu.allocated, min(gpu.reserved, round(gpu.allocated * _LASTING_OVERHEAD)))


def _smallest_cards(needed: int) -> str:
    cards = sorted(CARDS.values(), key=lambda card: card.usable)
    roomy = [card.name for card in cards if fit_of(needed, card.usable) == "fits"]
    if len(roomy) == len(cards):
        return " Every known card has room."
    return f" The smallest card with room is --card {roomy[0]}." if roomy else ""
