"""Fixtures that install the PyTorch adapter in this process for one test. Each yields the host that it reports to."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from miscast.model.settings import Settings


@dataclass
class RecordingHost:
    """Keeps all that an adapter tells it, and repairs nothing."""

    settings: Settings
    evidence: list = field(default_factory=list)
    unchecked_messages: list = field(default_factory=list)
    disclosures: list = field(default_factory=list)
    excused: list = field(default_factory=list)
    notices: list = field(default_factory=list)
    internal_errors: list = field(default_factory=list)
    memory: dict = field(default_factory=dict)
    progress: object = None
    snapshot: dict | None = None
    callbacks: list = field(default_factory=list)
    run: tuple | None = None
    adapter: object = None

    def judge(self, evidence, error=None):
        self.evidence.append(evidence)

    def revise(self, evidence):
        self.evidence.append(evidence)

    def unchecked(self, message):
        self.unchecked_messages.append(message)

    def unchecked_at(self, message, place):
        self.unchecked(message)

    def disclose(self, sentence):
        self.disclosures.append(sentence)

    def cut_pass(self, shortfall=None, told=None):
        pass

    def note_last_batch(self, rows, full_rows, is_given):
        pass

    def limit_if_late(self, steps_done):
        return None

    def excuse(self, error, message):
        self.excused.append(error)
        self.unchecked(message)

    def notice(self, message):
        self.notices.append(message)

    def internal_error(self, error):
        self.internal_errors.append(error)

    def describe_run(self, versions, device, virtual):
        self.run = (versions, device, virtual)

    def record_progress(self, progress):
        self.progress = progress

    def record_memory(self, memory):
        self.memory[memory.device] = memory

    def record_snapshot(self, snapshot):
        self.snapshot = snapshot

    def at_end(self, callback):
        self.callbacks.append(callback)


@contextmanager
def _adapted(**settings):
    from miscast.frameworks.pytorch.adapter import PyTorchAdapter

    host = RecordingHost(Settings(**settings))
    host.adapter = PyTorchAdapter(host)
    try:
        host.adapter.install()
        yield host
    finally:
        host.adapter.uninstall()
    if host.internal_errors:
        raise host.internal_errors[0]


@pytest.fixture(autouse=True)
def checked_distributions():
    """`torch.compile` turns their checks off for the whole process."""
    import torch

    torch.distributions.Distribution.set_default_validate_args(True)


@pytest.fixture
def adapted():
    """For other settings, or for looking at PyTorch afterwards: `with adapted(virtual="cuda", gpus=4) as host:`."""
    return _adapted


@pytest.fixture
def virtual_cuda():
    with _adapted(virtual="cuda", gpus=2) as host:
        yield host


@pytest.fixture
def virtual_mps():
    with _adapted(virtual="mps") as host:
        yield host


@pytest.fixture
def watched_cpu():
    with _adapted(virtual="off") as host:
        yield host
