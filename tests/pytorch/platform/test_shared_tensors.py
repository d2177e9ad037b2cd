import pytest
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

from miscast.frameworks.common.lineage import steps_of
from miscast.frameworks.pytorch.core.tags import link_of

fork = torch.multiprocessing.get_context("fork")


class Labels(Dataset):
    def __init__(self, device="cpu"):
        self.device = device

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return torch.full((3,), index, dtype=torch.int32, device=self.device)


def first_batch(dataset):
    batches = iter(DataLoader(dataset, batch_size=2, num_workers=1, multiprocessing_context=fork))
    try:
        return next(batches)
    finally:
        batches._shutdown_workers()  # left to the garbage collector, this waits five seconds


@pytest.mark.parametrize("virtual", ["cuda", "off"])
def test_an_origin_in_a_worker_reaches_the_main_process(adapted, virtual):
    with adapted(virtual=virtual):
        steps = steps_of(link_of(first_batch(Labels())))
    assert steps[-1].stack[0].line == Labels.__getitem__.__code__.co_firstlineno + 1
    assert (steps[-1].dtype, steps[-1].device) == ("int32", "cpu")


def test_a_worker_may_use_cuda_if_its_parent_has_not(virtual_cuda):
    batch = first_batch(Labels("cuda:1"))
    assert (str(batch.device), batch.tolist()) == ("cuda:1", [[0] * 3, [1] * 3])


def test_cuda_cannot_be_initialised_again_after_a_fork(virtual_cuda):
    torch.ones(1, device="cuda")
    with pytest.raises(RuntimeError, match="Cannot re-initialize CUDA in forked subprocess"):
        first_batch(Labels("cuda"))


def test_a_forked_worker_cannot_batch_its_parents_gpu_tensors(virtual_cuda):
    with pytest.raises(RuntimeError, match="CUDA error: initialization error"):
        first_batch(TensorDataset(torch.ones(2, 3, device="cuda")))


def test_a_queue_carries_the_device(virtual_cuda):
    queue = fork.SimpleQueue()
    child = fork.Process(target=lambda: (queue.put(torch.ones(2, device="cuda:1")), received.wait(60)))
    received = fork.Event()
    child.start()
    tensor = queue.get()
    received.set()
    child.join()
    assert (str(tensor.device), tensor.tolist()) == ("cuda:1", [1, 1])
