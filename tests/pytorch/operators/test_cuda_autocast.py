"""CUDA's autocast lists, and GradScaler."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from miscast.frameworks.pytorch.virtual.ops import autocast


def g(*shape):
    return torch.ones(shape, device="cuda")


@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        ("g(2, 2) @ g(2, 2)", torch.float16),
        ("F.conv2d(g(1, 1, 2, 2), g(1, 1, 1, 1))", torch.float16),
        ("torch.einsum('ij,jk', g(2, 2), g(2, 2).half())", torch.float16),
        ("F.scaled_dot_product_attention(g(1, 2, 2), g(1, 2, 2).half(), g(1, 2, 2), g(2, 2))", torch.float16),
        ("nn.MultiheadAttention(2, 1).cuda()(g(2, 2), g(2, 2), g(2, 2))[0]", torch.float16),
        ("nn.LSTM(2, 2).cuda()(g(2, 2))[0]", torch.float16),
        ("nn.BatchNorm1d(2).cuda()(g(2, 2).half())", torch.float16),
        ("F.cross_entropy(g(2, 2).half(), g(2).long())", torch.float32),
        ("F.normalize(g(2, 2).half())", torch.float32),
        ("F.interpolate(g(1, 1, 2).half(), 4)", torch.float32),
        ("g(2).half() ** 2", torch.float32),
        ("g(2).half() ** torch.tensor(2.0)", torch.float32),
        ("g(2).half().norm()", torch.float32),
        ("g(2, 2).half().trace()", torch.float32),
        ("F.layer_norm(g(2, 2).half(), (2,), g(2))", torch.float32),
        ("g(2).half().softmax(0, dtype=torch.float16)", torch.float16),
        ("g(2).half().exp_()", torch.float16),
        ("g(2).long().sum()", torch.int64),
        ("torch.addcmul(g(2).half(), g(2).half(), g(2).half())", torch.float16),
        ("g(2).half().index_put((g(1).long(),), g(1))", torch.float32),
        ("torch.vmap(torch.mv, (None, 0))(g(2, 2), g(2, 2))", torch.float16),
    ],
)
def test_result_dtype(virtual_cuda, code, dtype):
    with torch.autocast("cuda"):
        result = eval(code)
    assert (result.dtype, result.device.type) == (dtype, "cuda")


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_cudnn_gives_float16_under_bfloat16_autocast(virtual_cuda, layer):
    with torch.autocast("cuda", torch.bfloat16):
        assert layer(2, 2).cuda()(g(3, 2))[0].dtype is torch.float16
        with torch.backends.cudnn.flags(enabled=False):
            assert layer(2, 2).cuda()(g(3, 2))[0].dtype is torch.bfloat16


def test_a_bfloat16_input_reaches_cudnn_only_in_newer_releases(virtual_cuda):
    with torch.autocast("cuda", torch.bfloat16):
        output, _ = nn.GRU(2, 2).cuda()(g(3, 2).bfloat16())
    assert output.dtype is (torch.bfloat16 if torch.__version__ < "2.10" else torch.float16)


def test_no_file_of_pytorchs_is_read(virtual_cuda, monkeypatch):
    monkeypatch.setattr(torch, "__file__", "/nowhere/torch/__init__.py")
    with torch.autocast("cuda"):
        assert (g(1, 1) @ g(1, 1)).dtype is torch.float16


def test_every_operator_that_this_release_casts_has_a_policy(virtual_cuda):
    policies = autocast.policies("cuda")
    registered = {
        name.removeprefix("aten::")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::") and torch._C._dispatch_has_kernel_for_dispatch_key(name, "AutocastCUDA")
    }
    assert {name for name in registered if "cudnn" not in name} <= set(policies)


def test_values_are_rounded_and_can_overflow(virtual_cuda):
    with torch.autocast("cuda"):
        assert (g(1, 1) * 2049 @ g(1, 1)).item() == 2048
        assert (g(1, 1) * 300 @ (g(1, 1) * 300)).item() == torch.inf
    with torch.autocast("cuda", torch.bfloat16):
        assert (g(1, 1) * 257 @ g(1, 1)).item() == 256


def test_each_autocast_keeps_to_its_own_device(virtual_cuda):
    with torch.autocast("cpu"):
        assert (g(1, 1) @ g(1, 1)).dtype is torch.float32
        assert (torch.ones(1, 1) @ torch.ones(1, 1)).dtype is torch.bfloat16
    with torch.autocast("cuda"), torch.autocast("cuda", enabled=False):
        assert (g(1, 1) @ g(1, 1)).dtype is torch.float32


def test_a_device_mismatch_under_autocast_is_still_one(virtual_cuda):
    with torch.autocast("cuda"):
        for call in (lambda: F.linear(torch.ones(2, 2), g(2, 2)), lambda: F.conv1d(g(1, 1, 1), torch.ones(1, 1, 1))):
            with pytest.raises(RuntimeError, match=r"same device|weight type \(torch.FloatTensor\)"):
                call()


def test_the_scaler_skips_a_step_that_overflows(virtual_cuda):
    layer = nn.Linear(2, 1).cuda()
    optimizer, scaler = torch.optim.SGD(layer.parameters(), lr=0.1), torch.amp.GradScaler()
    before, changed = layer.weight.clone(), []
    for _ in range(2):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = layer(g(2)).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        changed.append(not torch.equal(before, layer.weight))
    assert (changed, scaler.get_scale(), layer.weight.grad.dtype) == ([False, True], 32768, torch.float32)


def test_mps_autocast(virtual_mps):
    with torch.autocast("mps"):
        assert nn.Linear(1, 1).to("mps")(torch.ones(1, device="mps")).dtype is torch.float16
