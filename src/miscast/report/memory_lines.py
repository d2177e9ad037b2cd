"""What the GPUs held at their peaks, for people to read."""

from miscast.model.findings import Report
from miscast.model.memory import GpuMemory
from miscast.model.sizes import MIB, size_text
from miscast.report.styled import Line

BAR_CELLS = 30
_SMALLEST_WITH_PARTS = 64 * MIB


def render(report: Report) -> list[Line]:
    """A line for each GPU, and the parts of the fullest, unless a finding shows them."""
    fullest = max(report.memory, key=lambda gpu: gpu.allocated, default=None)
    is_shown = any(finding.rule == "out-of-memory" for finding in report.findings)
    lines: list[Line] = []
    for gpu in () if is_shown and len(report.memory) == 1 else report.memory:
        peak = f": {gpu.device} peaked at {size_text(gpu.allocated)}, with {size_text(gpu.reserved)} reserved"
        lines.append([("memory", "bold cyan"), (peak, "")])
        if gpu is fullest and not is_shown and gpu.allocated >= _SMALLEST_WITH_PARTS:
            lines += _parts(gpu)
    return lines


def _parts(gpu: GpuMemory) -> list[Line]:
    shares = {name: size / gpu.allocated for name, size in gpu.parts._asdict().items()}
    return [
        [(f"  {name:<12}{size_text(size):>10}  ", ""), ("█" * round(shares[name] * BAR_CELLS), "cyan")]
        for name, size in gpu.parts._asdict().items()
        if shares[name] >= 0.001
    ]
