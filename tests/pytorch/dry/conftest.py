import pytest


@pytest.fixture
def dry(adapted):
    with adapted(virtual="cuda", gpus=2, dry=True) as host:
        yield host
