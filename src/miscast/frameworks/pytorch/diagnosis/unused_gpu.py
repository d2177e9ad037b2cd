"""Notices a program that looks for a GPU, finds one, puts nothing on it and trains on the CPU."""

import atexit
import re
import sys
from types import FrameType
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from miscast.frameworks.common import active, guard, lineage
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.core.tags import device_of
from miscast.model.evidence import Evidence
from miscast.source.ownership import IS_USER_FILE
from miscast.source.positions import span_of
from miscast.source.sites import Site, here, site_at

_QUESTIONS = frozenset({"is_available", "device_count", "current_accelerator"})
_ANSWERING = ("torch.cuda", "torch.accelerator", "torch.mps", "miscast.frameworks.")
_ASKS_FOR_THE_CPU = r"(?i)(?:\S*=|--?(?:\w+[-_])?)?cpu(?:[-_]only)?|--?(?:no|disable)[-_]?(?:cuda|gpu|mps|accel\w*)"


def install(patches: Patches, kind: str) -> None:
    """The verdict waits for the end of the run, since a later model may yet use the GPU."""
    questions: dict[Site, None] = {}
    has_stepped, first_cpu_step = False, None

    def asked(answer: Function) -> Any:
        if site := _users_question(sys._getframe(1)):
            questions[site] = None
        return answer()

    def stepped(optimizer: Optimizer, *_: object) -> None:
        nonlocal has_stepped, first_cpu_step
        if not (torch.compiler.is_dynamo_compiling() or has_stepped):
            has_stepped = True
            with guard.investigating():
                places = {device_of(parameter) for group in optimizer.param_groups for parameter in group["params"]}
                first_cpu_step = here() if places == {"cpu"} else None

    def conclude() -> None:
        atexit.unregister(conclude)
        if questions and first_cpu_step:
            with guard.investigating():
                _report(kind, first_cpu_step, list(questions))

    if kind == "mps":
        patches.wrap(torch.backends.mps, "is_available", asked)
    else:  # beneath `is_available` and `device_count`, which Dynamo must still recognise
        patches.wrap(torch.cuda, "_is_compiled", asked)
    patches.on_undo(register_optimizer_step_post_hook(stepped).remove)
    patches.on_undo(conclude)
    atexit.register(conclude)


def _users_question(frame: FrameType | None) -> Site | None:
    called = "is_available"
    while frame is not None and (module := str(frame.f_globals.get("__name__"))).startswith(_ANSWERING):
        if module.startswith("torch."):
            called = frame.f_code.co_name
        frame = frame.f_back
    if frame is None or called not in _QUESTIONS or not IS_USER_FILE[frame.f_code.co_filename]:
        return None
    return site_at(frame.f_code, frame.f_lasti, None)


def _report(kind: str, step: Site, questions: list[Site]) -> None:
    if any(re.fullmatch(_ASKS_FOR_THE_CPU, str(argument)) for argument in sys.argv[1:]):
        return
    if lineage.devices_seen() <= {"cpu", "meta", None} and (kind == "mps" or torch.cuda.device_count()):
        from miscast.model.facts import GpuUnused

        active.host.judge(Evidence(GpuUnused(tuple(map(span_of, questions))), "step", (span_of(step),)))
