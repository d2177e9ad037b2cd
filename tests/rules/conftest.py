from functools import partial

import pytest
from support.evidence import Call


@pytest.fixture
def call_in(tmp_path):
    """`call_in(source, "model(batch)")` gives a `Call`. The source has the usual imports before it."""
    return partial(Call, tmp_path / "train.py")
