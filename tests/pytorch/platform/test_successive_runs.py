"""A process may have many runs, as a notebook does. Each has a backend of its own, and tensors outlast them."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from miscast.frameworks.pytorch.core import tags


@pytest.mark.parametrize("virtual", ["cuda", "mps", "off"])
def test_the_backend_is_dropped_with_its_run(adapted, virtual):
    with adapted(virtual=virtual) as host:
        backend = weakref.ref(host.adapter._backend)
        torch.ones(2, device="cpu" if virtual == "off" else virtual, requires_grad=True).sum().backward()
    gc.collect()
    assert backend() is None


def test_a_run_starts_on_the_first_device_and_its_default_stream(adapted):
    with adapted(virtual="cuda", gpus=2):
        torch.cuda.set_stream(torch.cuda.Stream(1))
        assert torch.cuda.current_device() == 1
    with adapted(virtual="cuda", gpus=2):
        assert torch.cuda.current_device() == 0
        assert torch.cuda.current_stream(1) == torch.cuda.default_stream(1)


def test_a_thread_of_an_earlier_run_serves_the_next(adapted):
    with ThreadPoolExecutor(1) as pool:
        with adapted(virtual="cuda"):
            assert pool.submit(lambda: torch.ones(1, device=0).is_cuda).result()
        assert pool.submit(lambda: torch.ones(1).add(1).item()).result() == 2
        with adapted(virtual="mps"):
            assert pool.submit(lambda: torch.ones(1, device=0).is_mps).result()


def test_a_class_that_was_imported_in_an_earlier_run_serves_the_next(adapted):
    with adapted(virtual="cuda"):
        from torch import Generator, Stream
    assert Generator().set_state(torch.get_rng_state()).device.type == "cpu"
    with adapted(virtual="mps"):
        assert Generator("mps").device.type == Stream().device.type == "mps"


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_function_that_was_imported_in_a_run_follows_each_later_one(adapted, tmp_path):
    with adapted(virtual="cuda"):
        from torch.jit import load

        torch.jit.script(torch.nn.Linear(1, 1).cuda()).save(tmp_path / "model.pt")
    assert load(tmp_path / "model.pt").weight.is_cpu
    with adapted(virtual="cuda"):
        assert load(tmp_path / "model.pt").weight.is_cuda
    with adapted(virtual="mps"):
        assert load(tmp_path / "model.pt", "mps").weight.is_mps


def test_memory_counts_a_tensor_of_an_earlier_run_until_its_last_view_is_freed(adapted):
    with adapted(virtual="cuda"):
        gc.collect()
        torch.cuda.init()
        before = torch.cuda.memory_allocated()
        view = (torch.ones(1024, device="cuda") + 1)[:2]
    with adapted(virtual="cuda"):
        torch.cuda.init()
        assert torch.cuda.memory_allocated() == before + 4096
        del view
        assert torch.cuda.memory_allocated() == before


def test_a_storage_that_is_being_counted_outlives_its_tensor(adapted):
    with adapted(virtual="cuda"):
        earlier = list(tags.storages_off_the_cpu())
        tensor = torch.ones(5, device="cuda")
        (storage,) = (each for each in tags.storages_off_the_cpu() if not any(each is old for old in earlier))
        del tensor
        assert storage.nbytes() == 20
