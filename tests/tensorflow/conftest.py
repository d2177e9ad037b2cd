import os
from contextlib import closing
from functools import partial

import pytest
from support.commands import ForkServer


@pytest.fixture(scope="session")
def tensorflow_server():
    os.environ["GCS_RETRY_CONFIG_MAX_RETRIES"] = "0"  # it is read at the import, and retries take minutes
    with closing(
        ForkServer(
            (
                "tensorflow",
                "keras",
                "miscast.frameworks.tensorflow.adapter",
                "miscast.frameworks.keras.inputs",
                "miscast.frameworks.jax.adapter",
                "miscast.rules.spec.spec_mismatch",
                "miscast.rules.dialects",
            )
        )
    ) as server:
        yield server


@pytest.fixture
def miscast(tensorflow_server, tmp_path):
    return partial(tensorflow_server, cwd=tmp_path)
