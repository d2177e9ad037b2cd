"""Tells the host how much memory each GPU has taken, and what becomes of an allocation that does not fit."""

import os
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from miscast.frameworks.common import active, guard
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags
from miscast.frameworks.pytorch.core.calls import Function
from miscast.frameworks.pytorch.diagnosis.memory.growth import Growth
from miscast.frameworks.pytorch.virtual.backend import VirtualBackend
from miscast.frameworks.pytorch.virtual.memory.ledger import Charge, Gpu
from miscast.frameworks.pytorch.virtual.memory.origins import Origin
from miscast.frameworks.pytorch.virtual.memory.statistics import CountedMemory
from miscast.model.evidence import Evidence
from miscast.model.facts import Holding, OutOfMemory
from miscast.model.origins import How
from miscast.source.files import tighten
from miscast.source.frames import live_frames, user_stack
from miscast.source.handlers import may_recover
from miscast.source.positions import span_of

SECONDS_BETWEEN_RECORDS = 0.25
NOTABLE_GROWTH = 1.05  # of the peak, for a finding to be revised before the run's end
_ABOUT_MEMORY = r"(?i)out.?of.?memory|(?<![a-z])oom|batch_size"  # in a library's handler that means to catch the error


def install(patches: Patches, backend: VirtualBackend) -> None:
    memory = backend.memory
    assert isinstance(memory, CountedMemory)
    growth = Growth(memory.ledger)
    growth.install(patches, memory.origins)
    reporter = _Reporter(backend, memory, growth)
    memory.ledger.on_peak, memory.ledger.may_go_on = reporter.on_peak, reporter.may_go_on
    patches.wrap(Optimizer, "__init__", reporter.make_optimizer)
    patches.on_undo(register_optimizer_step_post_hook(reporter.after_step).remove)
    active.host.at_end(reporter.at_end)


@dataclass
class _Overflow:
    evidence: Evidence
    facts: OutOfMemory
    origin: Origin
    told: int = 0  # the peak that the finding has


class _Reporter:
    def __init__(self, backend: VirtualBackend, memory: CountedMemory, growth: Growth) -> None:
        self._backend = backend
        self._memory, self._ledger, self._growth = memory, memory.ledger, growth
        self._process, self._recorded_at = os.getpid(), 0.0
        self._steps: Counter[int] = Counter()  # by optimizer
        self._overflows: dict[Gpu, _Overflow] = {}  # that the run went on from

    def make_optimizer(self, initialise: Function, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> None:
        initialise(optimizer, *args, **kwargs)
        self._steps[id(optimizer)] = 0

    def after_step(self, optimizer: Optimizer, *_: object) -> None:
        if not torch.compiler.is_dynamo_compiling():
            self._steps[id(optimizer)] += 1
            self._record_if_due()

    def on_peak(self, gpu: Gpu) -> None:
        self._record_if_due()

    def at_end(self) -> None:
        if os.getpid() != self._process:  # a forked child has a copy of the count
            return
        with self._ledger.lock, guard.investigating():
            self._record(is_final=True)
            self._growth.report(has_overflowed=bool(self._overflows))
            if active.host.settings.memory_snapshot:
                active.host.record_snapshot(self._memory.snapshot())

    def may_go_on(self, charge: Charge, error: BaseException) -> bool:
        """The program gets the error if it may catch it, or if the run is not to keep going."""
        with guard.investigating(), tags.unseen():
            frames, gpu, settings = live_frames(), charge.gpu, active.host.settings
            is_caught = may_recover(type(error), frames, _ABOUT_MEMORY)
            facts = OutOfMemory(
                settings.card,
                gpu.name if self._backend.devices.count() > 1 else None,
                gpu.allocator.limit,
                gpu.allocator.reserved.current + gpu.allocator.segment_size(charge.requested),
                self._holdings([*gpu.live.values(), charge]),
                charge.requested,
                self._phase(charge.origin),
                max(self._steps.values()) + 1 if self._steps else None,
                went_on=settings.keep_going and not is_caught,
                has_limits=bool(settings.limits),
                is_compiled=self._backend.has_skipped_compiling,
                is_checkpointed=self._ledger.has_recomputed,
                leak=None if is_caught else self._growth.leak_on(gpu),
            )
            evidence = Evidence(facts, "allocate", user_stack(frames), message=str(error))
            goes_on = active.host.judge(evidence, error) is not None
            if goes_on:
                self._overflows[gpu] = _Overflow(evidence, facts, charge.origin)
            if not is_caught:
                self._growth.report(has_overflowed=True)
            return goes_on
        return False

    def _record_if_due(self) -> None:
        if time.monotonic() - self._recorded_at > SECONDS_BETWEEN_RECORDS and os.getpid() == self._process:
            with self._ledger.lock, guard.investigating():
                self._record(is_final=False)
            self._recorded_at = time.monotonic()

    def _record(self, is_final: bool) -> None:
        for gpu in self._ledger.gpus.values():
            if gpu.peak:
                active.host.record_memory(gpu.summary())
        for gpu, overflow in self._overflows.items():
            if is_final or gpu.peak > overflow.told * NOTABLE_GROWTH:
                facts = replace(
                    overflow.facts,
                    reserved=gpu.peak_reserved,
                    holdings=self._holdings(gpu.at_peak()),
                    phase=self._phase(overflow.origin),
                    is_rising=self._growth.is_rising,
                    is_checkpointed=self._ledger.has_recomputed,
                )
                active.host.revise(replace(overflow.evidence, facts=facts))
                overflow.told = gpu.peak

    def _phase(self, origin: Origin) -> str | None:
        return "evaluation" if self._evaluates(origin) else origin.phase

    def _evaluates(self, origin: Origin) -> bool:
        """Programs also train a model that is in evaluation mode."""
        return origin.is_in_eval and origin.phase == "forward" and origin not in self._ledger.trained_in_eval

    def _holdings(self, charges: list[Charge]) -> tuple[Holding, ...]:
        sizes: Counter[tuple[Origin, str, bool, bool, bool]] = Counter()
        for charge in charges:
            chain = charge.link
            is_loaded = chain is not None and chain.how is How.LOADED
            is_float32 = charge.part == "parameters" and chain is not None and chain.dtype is torch.float32
            is_temporary = charge.origin.phase == "update" and charge.part == "optimizer" and not charge.is_state
            sizes[charge.origin, charge.part, is_loaded, is_temporary, is_float32] += charge.size or charge.requested
        return tuple(
            Holding(
                size,
                part,
                tighten(span_of(origin.site)) if origin.site else None,
                origin.layer,
                is_loaded=is_loaded,
                is_temporary=is_temporary,
                records_in_eval=origin.has_gradients and self._evaluates(origin),
                is_autocast=origin.is_autocast,
                is_float32=is_float32,
            )
            for (origin, part, is_loaded, is_temporary, is_float32), size in sizes.items()
        )
