"""Distributed training in a dry run: large tensors are not sent, and each rank counts its own GPU."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

from miscast.frameworks.pytorch.core.values import are_known

SIDE = 1 << 15
WEIGHT = SIDE * SIDE * 4  # 4 GiB


def _rank(rank, check, store):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", init_method=f"file://{store}", rank=rank, world_size=2)
    check(rank)
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture
def on_two_ranks(dry, tmp_path):
    return lambda check: torch.multiprocessing.start_processes(_rank, (check, tmp_path / "s"), 2, start_method="fork")


def test_only_what_is_small_is_sent(on_two_ranks):
    def check(rank):
        count, scores, objects = torch.tensor(rank + 1).cuda(), torch.zeros(SIDE, SIDE, device="cuda"), [None, None]
        dist.all_reduce(count)
        dist.all_reduce(scores, async_op=True).wait()
        dist.all_gather_object(objects, bytes([rank]) * 5_000_000)
        loss = scores.mean() if rank else torch.zeros((), device="cuda")
        dist.broadcast(loss, 1)
        assert (count.item(), objects[1][-1]) == (3, 1)
        assert list(map(are_known, (count, scores, loss))) == [True, False, False]

    on_two_ranks(check)


def _layer(device="cuda"):
    return nn.Linear(SIDE, SIDE, bias=False, device=device)


def _sharded_from_meta():
    model = fully_shard(_layer("meta")).to_empty(device="cuda")
    model.reset_parameters()
    return model


@pytest.mark.parametrize(
    ("wrap", "weights"),
    [
        (lambda: nn.parallel.DistributedDataParallel(_layer()), 3),  # with its gradient and its bucket
        (lambda: FullyShardedDataParallel(_layer()), 1),  # half of it, and half of its gradient
        (_sharded_from_meta, 1),
    ],
    ids=["ddp", "fsdp", "fsdp2"],
)
def test_each_rank_holds_its_share(on_two_ranks, wrap, weights):
    def check(rank):
        model = wrap()
        model(torch.ones(2, SIDE, device="cuda")).sum().backward()
        assert torch.cuda.memory_allocated(rank) / WEIGHT == pytest.approx(weights, abs=0.02)
        assert torch.cuda.memory_allocated(1 - rank) < WEIGHT / 50

    on_two_ranks(check)
