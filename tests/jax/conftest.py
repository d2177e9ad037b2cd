from contextlib import closing
from functools import partial

import pytest
from support.commands import ForkServer

PRELOADED = ("jax", "miscast.frameworks.jax.repairs", "miscast.rules.dtype.dtype_mismatch")


@pytest.fixture(scope="session")
def jax_server():
    with closing(ForkServer(PRELOADED)) as server:
        yield server


@pytest.fixture
def miscast(jax_server, tmp_path):
    return partial(jax_server, cwd=tmp_path)
