from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def centred(row):
    return row - row.sum(axis=0) / 4


@triton.autotune([triton.Config({"BLOCK": 4}), triton.Config({"BLOCK": 8}, num_warps=8)], key=[])
@triton.jit
def centre_rows(source, result, BLOCK: tl.constexpr):
    places = tl.program_id(0) * 4 + tl.arange(0, BLOCK)
    row = tl.load(source + places)
    tl.store(result + places, centred(tl.where(row < 0, -row, row)) * 2)


def centre(x):
    result = torch.empty_like(x)
    centre_rows[lambda meta: (x.numel() // meta["BLOCK"],)](x, result)
    return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_kernel_computes(virtual_cuda, dtype):
    x = torch.tensor([[1, -2, 3, 6], [0, 0, -4, 0]], dtype=dtype, device="cuda")
    assert centre(x).tolist() == [[-4, -2, 0, 6], [-2, -2, 6, -2]]
    assert triton.runtime.driver.active.get_current_target().arch == 80
    assert not virtual_cuda.unchecked_messages


def test_libdevice_and_float_arguments_are_served(virtual_cuda):
    @triton.jit
    def squash(x, power):
        places = x + tl.arange(0, 2)
        tl.store(places, tl.extra.libdevice.pow(tl.extra.libdevice.tanh(tl.load(places)), power.to(tl.float32)))

    x = torch.tensor([0.5, -1], device="cuda")
    expected = x.tanh().square()
    squash[(1,)](x, 2.0)
    assert_close(x, expected)


def test_a_kernel_is_replayed_with_its_graph(virtual_cuda):
    x, graph = torch.zeros(2, 4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = centre(x + 1) + 1
    x.normal_()
    graph.replay()
    assert_close(result, centre(x + 1) + 1)


def test_a_cpu_tensor_is_a_fault(virtual_cuda):
    with pytest.raises(ValueError, match="Pointer argument cannot be accessed from Triton"):
        centre_rows[(1,)](torch.ones(4, device="cuda"), torch.ones(4))
    assert not virtual_cuda.excused


def test_what_the_interpreter_lacks_is_unchecked(virtual_cuda):
    @triton.jit
    def assembled(x):
        tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1)

    with pytest.raises(NotImplementedError, match="`assembled` is not supported") as raised:
        assembled[(1,)](torch.ones(1, device="cuda"))
    assert virtual_cuda.excused == [raised.value]
    with pytest.raises(ValueError, match="power of 2"):
        centre_rows.fn[(1,)](torch.ones(4, device="cuda"), torch.ones(4, device="cuda"), 3)


@triton.jit
def square(x, SIZE: tl.constexpr):
    places = x + tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(places, tl.dot(tl.load(places), tl.load(places)))


def test_a_launch_is_held_to_the_compilers_checks(virtual_cuda):
    x = torch.ones(16, 16, device="cuda")
    square[(1,)](x, 16, num_warps=2, num_stages=1)
    assert x[0, 0] == 16 and "shared memory" in virtual_cuda.unchecked_messages[0]
    with pytest.raises(AssertionError, match=r"K >= (8|16)"):
        square[(1,)](x, 4)
    with pytest.raises(AssertionError, match="num_warps must be a power of 2"):
        square[(1,)](x, 16, num_warps=3)
    with pytest.raises(KeyError, match="BLOCK was specified but unrecognised"):
        square[(1,)](x, 16, BLOCK=4)
    assert not virtual_cuda.excused


@pytest.mark.parametrize(("card", "shared", "has_float8"), [("t4", 64, False), ("l4", 99, True), ("h100", 227, True)])
def test_float8_and_shared_memory_are_the_cards(adapted, card, shared, has_float8):
    @triton.jit
    def rounded(x):
        places = x + tl.arange(0, 2)
        tl.store(places, tl.load(places).to(tl.float8e4nv).to(tl.float32))

    with adapted(virtual="cuda", card_name=card):
        assert triton.runtime.driver.active.utils.get_device_properties(0)["max_shared_mem"] == shared * 1024
        with nullcontext() if has_float8 else pytest.raises(ValueError, match="not supported in this architecture"):
            rounded[(1,)](torch.ones(2, device="cuda"))


def test_a_dry_run_leaves_a_large_launch_out(adapted):
    from miscast.frameworks.pytorch.core.values import are_known

    with adapted(virtual="cuda", dry=True) as host:
        assert centre(torch.arange(4.0, device="cuda")).tolist() == [-3, -1, 1, 3]
        assert not are_known(centre(torch.empty(1 << 26, 4, device="cuda")))
    assert "Triton" in host.unchecked_messages[-1]


def test_what_warmup_returns_is_unchecked(virtual_cuda):
    x = torch.ones(4, device="cuda")
    with pytest.raises(NotImplementedError, match="`warmup` returns"):
        centre_rows.fn.warmup(x, x, 4, grid=(1,))._init_handles()
