"""A failure that CUDA would have too is an error at the user's line, with its cause in the headline."""

import pytest
import torch

ATTEND = """
from torch.nn.attention import SDPBackend as B, sdpa_kernel
q = torch.ones(1, 2, 4, 16, device="cuda", dtype=torch.bfloat16)
with sdpa_kernel({}):
    torch.nn.functional.scaled_dot_product_attention(q, q, q)  # here
"""
PROGRAMS = {
    "`Adam` cannot be captured in a CUDA graph: the optimizer is not capturable": """
optimizer = torch.optim.Adam(torch.nn.Linear(1, 1).cuda().parameters())
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    optimizer.step()  # here
""",
    "`fullgraph=True` forbids: data-dependent branching": """
@torch.compile(fullgraph=True, backend="eager")
def sign(x):
    return x if x.sum() > 0 else -x  # here
sign(torch.ones(2, device="cuda"))
""",
    "FlashAttention needs compute capability 8.0 (Ampere) or later, and this card has 7.5": ATTEND.format(
        "B.FLASH_ATTENTION"
    ),
    "FlashAttention only supports Ampere GPUs or newer": """
from flash_attn import flash_attn_func
q = torch.ones(1, 4, 2, 16, device="cuda").half()
flash_attn_func(q, q, q)  # here
""",
}


@pytest.fixture
def failure_of(miscast, write):
    def run(body):
        source = "import torch" + body
        write("train.py", source)
        outcome = miscast("run", "--card", "t4", "--stand-in", "flash-attn", "train.py")
        (finding,) = outcome.findings
        assert (outcome.status, finding["rule"]) == (1, "operation-failed"), outcome.stderr
        assert source.splitlines()[finding["location"]["line"] - 1].endswith("# here")
        return finding["message"], outcome.stderr.partition("error[operation-failed]")[2]

    return run


@pytest.mark.parametrize("cause", PROGRAMS)
def test_the_headline_has_the_cause(failure_of, cause):
    if "fullgraph" in cause and torch.__version__ < (2, 10):
        pytest.skip("graph breaks are unchecked on older releases")
    assert failure_of(PROGRAMS[cause])[0].endswith(cause)


def test_a_triton_block_of_an_odd_size_does_not_compile(failure_of):
    pytest.importorskip("triton")
    headline, _ = failure_of("""
import triton, triton.language as tl
@triton.jit
def clear(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 0.0)  # here
clear[(1,)](torch.ones(3, device="cuda"), 3)
""")
    assert headline == "the Triton kernel `clear` does not compile: the size of a block must be a power of 2"


def test_each_allowed_attention_backend_says_why_it_refuses(failure_of):
    _, report = failure_of(ATTEND.format("[B.FLASH_ATTENTION, B.EFFICIENT_ATTENTION]"))
    assert "note: FlashAttention needs compute capability 8.0" in report and "cuDNN" not in report
    assert "note: memory-efficient attention does not take bfloat16 on this card" in report
    assert "No available kernel. Aborting execution." in report


def test_a_read_during_a_capture_is_to_be_moved_out(failure_of):
    _, report = failure_of("""
x = torch.ones(1, device="cuda")
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    x.item()  # here
""")
    assert "move this call out of the capture" in report and "so the stacktrace below" in report
    assert "but it stopped at the error" in report
