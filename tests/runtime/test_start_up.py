"""Start-up stays short because what only a fault needs is not imported before one."""

import pytest
from support.commands import python

ONLY_FOR_FAULTS = {
    "miscast.model.contracts",
    "miscast.model.facts",
    "miscast.model.operands",
    "miscast.model.scopes",
    "miscast.model.stored",
    "miscast.model.verdicts",
    "miscast.rules",
    "miscast.runtime.session.judging",
    "rich",
}


@pytest.mark.parametrize(("virtual", "device"), [("cuda", "cuda"), ("off", "cpu")])
def test_a_correct_pytorch_program_loads_no_diagnosis(virtual, device, write, tmp_path):
    write("a.py", f"import sys, torch\ntorch.ones(1, device={device!r}) + 1\nprint(*sys.modules)")
    loaded = set(python("-m", "miscast", "run", "--virtual", virtual, "a.py", cwd=tmp_path).stdout.split())
    assert "miscast.frameworks.pytorch.adapter" in loaded
    assert not loaded & ONLY_FOR_FAULTS
