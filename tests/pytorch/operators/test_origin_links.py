"""The history that each kind of operation gives its result."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from miscast.frameworks.common.lineage import MAX_DEPTH, steps_of
from miscast.frameworks.pytorch.core.tags import link_of


def history(tensor):
    return " < ".join(f"{step.how.value}:{step.operation}" for step in steps_of(link_of(tensor)))


@pytest.mark.parametrize("virtual", ["cuda", "off"])
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("torch.zeros(2)", "made:zeros"),
        ("torch.Tensor(2)", "made:Tensor"),
        ("torch.Tensor([1])", "converted:Tensor"),
        ("torch.LongTensor([1])", "converted:LongTensor"),
        ("torch.tensor([1])", "converted:tensor"),
        ("torch.from_numpy(np.ones(2))", "converted:from_numpy"),
        ("torch.from_dlpack(np.ones(2))", "converted:from_dlpack"),
        ("torch.frombuffer(bytearray(2), dtype=torch.uint8)", "converted:frombuffer"),
        ("x[:1].view(1, 1).clone().sin() + 1", "made:ones"),
        ("x.mul_(wide)", "made:ones"),
        ("x[ids]", "made:ones"),
        ("x.gather(0, ids)", "made:ones"),
        ("x.masked_fill(ids > 0, 0)", "made:ones"),
        ("torch.where(ids > 0, x, x)", "made:ones"),
        ("F.nll_loss(x[None], ids[:1])", "made:ones"),
        ("torch.as_tensor(x)", "made:ones"),
        ("x.long()", "cast:long < made:ones"),
        ("x.to(wide)", "cast:to < made:ones"),
        ("torch.as_tensor(x, dtype=torch.int8)", "cast:as_tensor < made:ones"),
        ("torch.zeros_like(ids)", "like:zeros_like < made:arange"),
        ("ids.new_ones(1, dtype=torch.bool)", "like:new_ones < made:arange"),
        ("ids / 2", "computed:div < made:arange"),
        ("x.max(0).indices", "computed:max < made:ones"),
        ("x * wide", "promoted:mul < made:rand"),
        ("torch.cat([ids, x])", "promoted:cat < made:ones"),
        ("torch.where(ids > 0, x, wide)", "promoted:where < made:rand"),
        ("nn.Linear(2, 1)(x)", "layer:linear < made:empty"),
        ("nn.Linear(2, 1).double().weight", "cast:double < made:empty"),
        ("torch._foreach_neg([x, ids])[1]", "made:arange"),
    ],
)
def test_history(adapted, virtual, code, expected):
    with adapted(virtual=virtual):
        names = {"x": torch.ones(2), "ids": torch.arange(2), "wide": torch.rand(2, dtype=torch.float64)}
        assert history(eval(code, globals() | {"np": np, "F": F} | names)) == expected


def test_a_moved_module_its_gradients_and_its_optimizer_state(virtual_cuda):
    layer = nn.Linear(2, 1)
    layer.to("cuda")
    moved_at = steps_of(link_of(layer.weight))[0].stack[0]
    with torch.autocast("cuda"):
        output = layer(torch.ones(2, device="cuda"))
    output.sum().backward()
    (optimizer := torch.optim.Adam(layer.parameters())).step()
    assert history(layer.weight) == history(layer.weight.grad) == "moved:to < made:empty"
    assert moved_at.line == test_a_moved_module_its_gradients_and_its_optimizer_state.__code__.co_firstlineno + 2
    assert history(output) == "cast:autocast < made:ones"
    assert history(optimizer.state[layer.weight]["exp_avg"]) == "like:step < moved:to < made:empty"


def test_a_cpu_scalar_does_not_give_its_history_to_a_gpu_result(virtual_cuda):
    assert history(torch.tensor(2.0) * torch.ones(2).cuda()) == "moved:cuda < made:ones"


@pytest.mark.parametrize("virtual", ["cuda", "off"])
def test_an_unknown_origin_stays_unknown(adapted, virtual):
    early = torch.ones(2)
    with adapted(virtual=virtual):
        assert history(early.sin() * 2) == ""


def test_a_long_history_keeps_both_ends(virtual_cuda):
    tensor = torch.ones(1)
    for _ in range(20):
        tensor = tensor.cuda().cpu()
    steps = history(tensor.long()).split(" < ")
    assert (len(steps), steps[0], steps[-1]) == (MAX_DEPTH, "cast:long", "made:ones")
