"""What the figures in an out-of-memory message say about its cause."""

from miscast.explain.known_messages import Account
from miscast.messages.out_of_memory import Figures, figures_in
from miscast.model.cards import CARDS
from miscast.model.sizes import GIB, MIB, size_text

_MOST_CONTEXT = 2 * GIB  # older releases load all their kernels at once
_USUAL_CONTEXT = 500 * MIB
_NOTABLE = 0.1  # of the card
_SAME_TOTAL = 200 * MIB
_FEWER_BYTES = "use a smaller batch or shorter inputs, mixed precision, or gradient checkpointing"


def account_of(text: str) -> Account:
    figures = figures_in(text)
    request, total, free = figures.request, figures.total, figures.free
    headline = "the GPU ran out of memory" + (f" at a request for {size_text(request)}" if request else "")
    headline += f", with {size_text(free)} of {size_text(total)} free" if total and free is not None else ""
    if "error" in text.lower().partition("out of memory")[0][-20:] and not request:
        culprit = "CUDA itself found no room, outside PyTorch's allocator, most often because the GPU was full already"
        return Account("out-of-memory", headline, culprit, "look for other processes with `nvidia-smi`")
    return Account("out-of-memory", headline, *_cause(figures))


def next_step(text: str) -> str:
    total = figures_in(text).total
    card = next((card for card in CARDS.values() if total and abs(card.total - total) < _SAME_TOTAL), None)
    is_sole = card and sum(abs(other.total - card.total) < 2 * _SAME_TOTAL for other in CARDS.values()) == 1
    flag = f" --memory {(total - _USUAL_CONTEXT) / GIB:.1f}GiB" if total and total > GIB else ""
    flag = f" --card {card.name}" if card and is_sole else flag
    return f"inferred from the message alone; `miscast check{flag}` on the program shows what holds the memory"


def _cause(figures: Figures) -> tuple[str, str]:
    request, total, free, allocated, unallocated, allowed, *_ = figures
    if not (request and total):
        return "the message has too few figures to show why", _FEWER_BYTES
    if request > total:
        return _one_tensor("is larger than the whole card")
    if allowed and allowed < total and (free or 0) >= request:
        culprit = f"the card has room, but this process is allowed only {size_text(allowed)} of it"
        return culprit, "raise the share that is given to `torch.cuda.set_per_process_memory_fraction`"
    if (others := _held_by_others(figures)) > total * _NOTABLE and others + (free or 0) >= request:
        culprit = f"about {size_text(others)} is held outside PyTorch's allocator, probably by other processes"
        return culprit, "find them with `nvidia-smi`, and end them or choose another GPU with CUDA_VISIBLE_DEVICES"
    if unallocated and unallocated > total * _NOTABLE and unallocated + (free or 0) >= request:
        culprit = f"the memory is fragmented: {size_text(unallocated)} is reserved and unused, but not in one piece"
        return culprit, "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or pad the batches to a few sizes"
    if request > total / 4:
        return _one_tensor(f"takes {request / total:.0%} of the card")
    if allocated is None:
        return "the message has too few figures to show why", _FEWER_BYTES
    if (free or 0) > request * 2:
        culprit = "the card had room when the message was made, so another process may just have given it back"
        return culprit, "look for other processes with `nvidia-smi`"
    return (
        f"the job's own tensors take {size_text(allocated)}, and this line only asked for the last bytes",
        f"{_FEWER_BYTES}. If it fails only after some steps, look for a kept loss, or evaluation without `no_grad`",
    )


def _one_tensor(how_large: str) -> tuple[str, str]:
    return (
        f"one tensor {how_large}, so the cause is probably a shape at this line",
        "look for an unintended broadcast, or attention scores or logits of a long sequence, and compute in chunks",
    )


def _held_by_others(figures: Figures) -> int:
    """Beyond what this process's own context may take."""
    if figures.total is None or figures.free is None:
        return 0
    used = figures.total - figures.free
    if figures.own is not None:
        return used - figures.own
    if figures.allocated is None or figures.unallocated is None:
        return 0
    reserved = figures.allocated + figures.unallocated
    if own := min((size for size in figures.processes if size >= reserved), default=None):
        return used - own
    return used - reserved if used - reserved > _MOST_CONTEXT else 0
