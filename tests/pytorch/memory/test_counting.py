"""What `torch.cuda` says of memory in a run that counts it, with real values and dry."""

import gc
import threading

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from miscast.model.sizes import MIB

CUBLAS = 8 * MIB + MIB // 8


@pytest.fixture(params=[False, True], ids=["real", "dry"])
def counted(request, adapted):
    """Without the collector, since a cycle of ours would show as the program's memory."""
    gc.collect()
    gc.disable()
    try:
        with adapted(virtual="cuda", gpus=2, memory=256 * MIB, dry=request.param) as host:
            host.base = torch.cuda.memory_allocated()
            yield host
    finally:
        gc.enable()


def mebibyte(**options):
    return torch.ones(512, 512, device="cuda", **options)


def taken(host):
    return (torch.cuda.memory_allocated() - host.base) / MIB


def peak(host):
    return (torch.cuda.max_memory_allocated() - host.base) / MIB


def parts(host):
    for callback in host.callbacks:
        callback()
    return {name: round(size / MIB) for name, size in host.memory["cuda:0"].parts._asdict().items()}


def test_temporaries_count_and_views_do_not(counted):
    kept = (mebibyte() + 1)[:1]
    assert (taken(counted), peak(counted)) == (1, 2)
    torch.cuda.reset_peak_memory_stats()
    del kept
    assert (taken(counted), peak(counted)) == (0, 1)


def test_a_move_is_charged_only_where_it_goes(counted):
    source = mebibyte()
    copies = source.cpu(), source.to("cpu", torch.float64), torch.zeros_like(source, device="cpu"), source.to("cuda:1")
    assert (peak(counted), torch.cuda.max_memory_allocated(1)) == (1, copies[3].nbytes)


def test_the_cache_and_the_free_memory(counted):
    before = torch.cuda.memory_reserved()
    torch.empty(16 * MIB, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_reserved() == before + 16 * MIB
    assert torch.cuda.mem_get_info() == (240 * MIB - before, 256 * MIB)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before
    assert "16384 KiB" in torch.cuda.memory_summary()


def test_a_resized_storage_is_charged_again(counted):
    tensor = mebibyte()
    tensor.untyped_storage().resize_(0)
    assert taken(counted) == 0
    tensor.untyped_storage().resize_(MIB)
    assert taken(counted) == 1
    tensor.resize_(1024, 512)
    assert taken(counted) == 2


def test_saved_activations_are_freed_by_the_backward_pass(counted):
    leaf = mebibyte(requires_grad=True)
    loss = leaf.sin().sin().sin().sum()
    assert round(taken(counted)) == 3
    loss.backward()
    assert round(taken(counted)) == 2


def test_checkpointing_keeps_only_the_input(counted):
    leaf = mebibyte(requires_grad=True)
    loss = checkpoint(lambda x: x.sin().sin().sin().sum(), leaf, use_reentrant=False)
    assert round(taken(counted)) == 1
    loss.backward()
    assert round(taken(counted)) == 2


def test_another_thread_is_counted(counted):
    thread = threading.Thread(target=lambda: mebibyte() + 1)
    thread.start()
    thread.join()
    assert (taken(counted), peak(counted)) == (0, 2)


@pytest.mark.parametrize(
    ("name", "options", "temporary"), [("AdamW", {}, 4), ("AdamW", {"fused": True}, 0), ("NAdam", {}, 4)]
)
def test_the_parts_of_a_step(counted, name, options, temporary):
    weights = nn.ParameterList([torch.ones(512, 512) for _ in range(4)]).cuda()
    optimizer = getattr(torch.optim, name)(weights.parameters(), **options)
    sum(weight.sin().sum() for weight in weights).backward()
    optimizer.step()
    assert parts(counted) == {"parameters": 4, "gradients": 4, "optimizer": 8 + temporary, "activations": 0, "other": 0}


def test_dropout_keeps_a_mask_of_booleans(counted):
    leaf = mebibyte(requires_grad=True)
    output = F.dropout(leaf, 0.5)
    assert (taken(counted), output.shape) == (2.25, leaf.shape)


def test_autocast_keeps_one_half_precision_copy_of_a_weight(counted):
    weight, inputs = mebibyte(requires_grad=True), mebibyte(dtype=torch.bfloat16, requires_grad=True)
    with torch.autocast("cuda", torch.bfloat16):
        output = inputs @ weight @ weight
    assert taken(counted) == peak(counted) == 1.5 + 0.5 + 2 * 0.5 + CUBLAS / MIB
    del output
    assert taken(counted) == 1.5 + CUBLAS / MIB


@pytest.mark.parametrize(
    ("card", "dtype", "options", "kernel"),
    [
        ("a100", torch.float16, {"dropout_p": 0.1}, "Flash"),
        ("a100", torch.float16, {"attn_mask": True}, "Efficient"),
        ("a100", torch.float32, {}, "Efficient"),
        ("t4", torch.float16, {}, "Efficient"),
        ("t4", torch.bfloat16, {}, None),
        ("a100", torch.float64, {}, None),
    ],
)
def test_attention_takes_the_cards_kernel(adapted, card, dtype, options, kernel):
    with adapted(virtual="cuda", card_name=card):
        query = torch.ones(1, 2, 256, 8, dtype=dtype, device="cuda", requires_grad=True)
        if "attn_mask" in options:
            options = {"attn_mask": torch.ones(256, 256, dtype=torch.bool, device="cuda")}
        before = torch.cuda.memory_allocated()
        output = F.scaled_dot_product_attention(query, query, query, **options)
        keeps_scores = torch.cuda.memory_allocated() - before >= 2 * 256 * 256 * 2
        assert keeps_scores == (kernel is None)
        assert kernel is None or kernel in output.grad_fn.name()


def test_the_error_comes_at_the_allocation_and_leaves_nothing(counted):
    kept = torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
    with pytest.raises(
        torch.cuda.OutOfMemoryError, match=r"CUDA out of memory. Tried to allocate 200.00 MiB. GPU 0 has"
    ):
        torch.empty_like(kept)
    assert (taken(counted), torch.cuda.memory_stats()["num_ooms"]) == (200, 1)
    del kept
    assert taken(counted) == 0


def test_a_fraction_limits_the_allocator(counted):
    torch.cuda.set_per_process_memory_fraction(0.25)
    with pytest.raises(torch.OutOfMemoryError, match=r"64.00 MiB allowed"):
        torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")


def test_the_program_can_record_its_own_history(counted):
    torch.cuda.memory._record_memory_history(max_entries=100)
    mebibyte()
    (trace,) = torch.cuda.memory._snapshot()["device_traces"]
    (entry,) = (entry for entry in trace if entry["action"] == "alloc")
    assert (entry["size"], entry["frames"][0]["name"]) == (MIB, "mebibyte")


class Attending(nn.Linear):
    def forward(self, batch):
        heads = super().forward(batch).unflatten(2, (2, 8)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads.sin(), heads.cos(), heads, dropout_p=0.2).transpose(1, 2).flatten(2)


def trained(optimizer, precision):
    torch.manual_seed(0)
    last = nn.Linear(16, 16) if precision else nn.TransformerEncoderLayer(16, 2, 32, dropout=0.3, batch_first=True)
    model = nn.Sequential(Attending(16, 16), nn.Dropout(0.3), last).cuda()
    steps = getattr(torch.optim, optimizer)(model.parameters(), lr=0.01)
    for batch in torch.randn(3, 2, 5, 16).cuda():
        with torch.autocast("cuda", precision, enabled=bool(precision)):
            loss = model(batch).pow(3).mean()
        loss.backward()
        steps.step()
        steps.zero_grad()
    return loss.item(), [parameter.tolist() for parameter in model.parameters()], torch.rand(1).item()


OPTIMIZERS = "SGD Adam AdamW Adagrad RMSprop Adadelta Adamax NAdam RAdam ASGD Rprop Adafactor"


@pytest.mark.parametrize(
    ("optimizer", "precision"), [*((each, None) for each in OPTIMIZERS.split()), ("SGD", torch.bfloat16)]
)
def test_counting_changes_no_number(adapted, optimizer, precision):
    with adapted(virtual="cuda"):
        plain = trained(optimizer, precision)
    with adapted(virtual="cuda", card_name="a100"):
        assert trained(optimizer, precision) == plain


def test_softmax_reads_float16_without_a_wider_copy(counted):
    scores = mebibyte(dtype=torch.float16, requires_grad=True)
    with torch.autocast("cuda"):
        weights = scores.softmax(-1)
    assert (weights.dtype, peak(counted)) == (torch.float32, 1.5)
    weights.backward(weights)
    assert scores.grad.dtype is torch.float16


def test_a_mask_on_the_cpu_is_still_refused_inside_a_layer(counted):
    layer = nn.TransformerEncoderLayer(8, 1, 2, 0.0).cuda()
    with pytest.raises(RuntimeError, match="attn_bias is on cpu"):
        layer(torch.ones(2, 1, 8, device="cuda"), torch.zeros(2, 2))


def test_the_branch_of_a_condition_is_counted(counted):
    result = torch.cond(torch.tensor(True), lambda x: x.sin().cos(), lambda x: x.cos().sin(), (mebibyte(),))
    assert (result.is_cuda, peak(counted)) == (True, 3)


def test_the_body_of_a_custom_operator_can_use_the_gpu(adapted):
    with adapted(virtual="cuda", card_name="t4"):

        @torch.library.custom_op("miscast_tests::add_a_mebibyte", mutates_args=())
        def add_a_mebibyte(x: torch.Tensor) -> torch.Tensor:
            return x + mebibyte()

        before = torch.cuda.memory_allocated()
        add_a_mebibyte(mebibyte())
        assert torch.cuda.max_memory_allocated() - before == 3 * MIB


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_an_error_inside_torchscript_keeps_its_class(counted):
    grow = torch.jit.CompilationUnit("def grow(x):\n    return x.new_empty([512, 512, 300])\n").grow
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        grow(mebibyte())


def test_a_run_that_does_not_count_has_no_dispatch_mode(virtual_cuda):
    assert torch._C._len_torch_dispatch_stack() == 0
