"""What a dry run computes, and that all else is as in a full run."""

import copy
import gc
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.data import DataLoader, Dataset

from miscast.frameworks.pytorch.core.values import are_known
from miscast.model import made_up

HUGE = 1 << 17  # a square of this side takes 64 GiB


def large(*shape, dtype=torch.float32):
    return torch.rand(shape or (300, 300), device="cuda").to(dtype)


def ids(*values):
    return torch.tensor(values, device="cuda")


def gradient(loss_of, tensor):
    return torch.autograd.grad(loss_of(tensor.requires_grad_()), tensor)[0]


class Marked(torch.Tensor):
    pass


def test_a_model_of_64_gib_trains(dry):
    model = nn.Linear(HUGE, HUGE)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loss = model(torch.randn(8, HUGE)).square().mean()
    loss.backward()
    optimizer.step()
    assert model.weight.grad.shape == (HUGE, HUGE)
    assert dry.unchecked_messages == [made_up.VALUES]
    assert 0 < loss.item() < 1
    assert not are_known(loss)


def test_a_small_program_is_computed_exactly(adapted):
    def train():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            loss = F.cross_entropy(model(torch.randn(4, 8).cuda()), ids(0, 1, 2, 1))
            loss.backward()
            optimizer.step()
        return loss.item()

    with adapted(virtual="cuda"):
        expected = train()
    with adapted(virtual="cuda", dry=True) as host:
        assert train() == pytest.approx(expected, rel=1e-6)
    assert host.unchecked_messages == host.notices == []


def test_labels_masks_and_rows_of_real_data_stay_real(dry):
    labels = torch.arange(1_000_000).remainder(7).cuda()
    table = torch.frombuffer(bytearray(b"\0\0\x80\x3f" * 2_000_000), dtype=torch.float32).view(-1, 4)
    assert (labels == 3).sum().item() == 142_857
    assert table[torch.tensor([5, 9])].tolist() == [[1.0] * 4] * 2
    assert sorted(torch.randperm(5_000_000)[:5_000_000:2_500_000].tolist())[1] > 0
    assert dry.unchecked_messages == []


def test_being_unknown_spreads_and_ends_when_all_is_overwritten(dry):
    total, other = torch.zeros(3, device="cuda"), torch.ones(3, device="cuda")
    view = total[:1]
    total += large().mean()
    assert not any(map(are_known, (view, total + other, total.long().cpu(), copy.deepcopy(total))))
    assert are_known(torch.ones_like(total)) and are_known(other)
    view.zero_()
    assert not are_known(total)
    total.copy_(other)
    assert are_known(view)


CALLS = {
    "matmul": lambda: large() @ large(),
    "autocast": lambda: torch.autocast("cuda")(F.linear)(large(), large()),
    "transposed": lambda: large(300, 400).t() * 2,
    "channels last": lambda: large(2, 8, 96, 96).contiguous(memory_format=torch.channels_last).relu(),
    "broadcast": lambda: large(300, 1) + large(1, 300).double(),
    "topk": lambda: large().topk(3).indices,
    "cat into out": lambda: torch.cat([large(), large()], out=torch.empty(0, device="cuda")),
    "embedding": lambda: F.embedding(ids(*range(300)), large()),
    "real mask": lambda: large()[torch.arange(300, device="cuda") < 250],
    "masked_select": lambda: large().masked_select(torch.arange(300, device="cuda") < 250),
    "foreach": lambda: torch._foreach_norm([large(), large(3)])[0],
    "foreach of a number": lambda: torch._foreach_pow(0.9, [large()])[0],
    "resize": lambda: large().resize_(400, 400),
    "sparse": lambda: torch.sparse.mm(torch.eye(200, device="cuda").to_sparse(), large(200, 400)),
    "inference": lambda: torch.inference_mode()(F.layer_norm)(large(), (300,)),
    "sparse addmm": lambda: torch.sparse.addmm(large(), torch.eye(300, device="cuda").to_sparse(), large()),
    "ctc": lambda: gradient(lambda scores: F.ctc_loss(scores, ids([1, 2]), ids(300), ids(2)), large(300, 1, 300)),
    "subclass": lambda: large().as_subclass(Marked).detach().as_subclass(torch.Tensor),
    "vmap": lambda: torch.vmap(torch.dot)(large(), large()),
    "packed": lambda: nn.utils.rnn.pack_padded_sequence(large(3, 2, 20_000), [3, 2]).data,
}


@pytest.mark.parametrize("name", CALLS)
def test_results_are_laid_out_as_in_a_full_run(adapted, name):
    def layout(**settings):
        with adapted(virtual="cuda", **settings):
            result = CALLS[name]()
            return result.shape, result.stride(), result.dtype, str(result.device), are_known(result)

    assert layout(dry=True) == (*layout()[:-1], False)


FAULTS = {
    "device": lambda: large() + large().cpu(),
    "mm dtype": lambda: large() @ large(dtype=torch.float64),
    "linear dtype": lambda: F.linear(large(dtype=torch.float64), large(), large(300)),
    "conv dtype": lambda: F.conv2d(large(2, 4, 99, 99, dtype=torch.uint8), large(4, 2, 3, 3), groups=2),
    "transposed conv dtype": lambda: F.conv_transpose2d(large(2, 4, 99, 99).double(), large(4, 2, 3, 3), None, 2, 1, 1),
    "norm dtype": lambda: F.layer_norm(large(dtype=torch.float64), (300,), large(300)),
    "group norm dtype": lambda: F.group_norm(large(dtype=torch.float64), 3, large(300)),
    "grid dtype": lambda: F.grid_sample(large(1, 8, 99, 99), large(1, 9, 9, 2).double(), align_corners=False),
    "state dtype": lambda: nn.LSTM(300, 8).cuda()(large(), (large(1, 8).double(),) * 2),
    "label dtype": lambda: F.cross_entropy(large(), large(300)),
    "float mask": lambda: ~large(),
    "float index": lambda: large()[large(3)],
    "put dtype": lambda: large().index_put_((ids(1),), large(300, dtype=torch.float64)),
    "in place dtype": lambda: large(dtype=torch.int64).add_(large()),
    "overflow": lambda: large(dtype=torch.float16).masked_fill(large() > 0, -1e9),
    "loss backward": lambda: F.huber_loss(large().requires_grad_(), large(dtype=torch.float64)).backward(),
    "mm shape": lambda: large() @ large(301, 300),
    "add shape": lambda: large() + large(301),
    "in place shape": lambda: large(1, 90_000).add_(large(2, 90_000)),
    "copy shape": lambda: large().copy_(large(301)),
    "put shape": lambda: large().index_put_((ids(1, 2),), large(3, 300)),
    "index_add shape": lambda: large().index_add(0, ids(1, 2), large(2, 301)),
    "cat shape": lambda: torch.cat([large(), large(300, 301)]),
    "channels": lambda: F.conv2d(large(2, 4, 99, 99), large(4, 3, 3, 3)),
    "norm shape": lambda: F.layer_norm(large(), (301,)),
    "batch norm shape": lambda: nn.BatchNorm1d(301).cuda()(large()),
    "group norm shape": lambda: nn.GroupNorm(1, 301).cuda()(large()),
    "label count": lambda: F.cross_entropy(large(), ids(1, 2)),
    "label map shape": lambda: F.cross_entropy(large(2, 4, 99, 99), large(2, 99, 98, dtype=torch.int64)),
    "mask shape": lambda: large()[ids(1, 0).bool()],
    "token": lambda: F.embedding(ids(*range(301)), large()),
    "class": lambda: F.cross_entropy(large(2, 90_000), ids(-100, 90_000)),
    "gather": lambda: large().gather(1, ids([300])),
    "scatter": lambda: large().scatter_(1, ids([-1]), 1.0),
    "index": lambda: large()[:, ids(0, -301)],
    "index_select": lambda: large().index_select(0, ids(300)),
    "probability": lambda: F.binary_cross_entropy(large()[0, :2], ids(0, 2).float()),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults_raise_what_they_do_in_a_full_run(adapted, name):
    with adapted(virtual="cuda"), pytest.raises(Exception) as full:
        FAULTS[name]()
    with adapted(virtual="cuda", dry=True), pytest.raises(full.type, match=re.escape(str(full.value))):
        FAULTS[name]()


def test_made_up_values_raise_nothing(dry):
    scores = large(4, 50_000)
    token = torch.distributions.Categorical(logits=scores).sample()
    assert token.tolist() == [30_901, 30_902, 30_903, 30_904]
    assert F.embedding(token, large(10, 4)).shape == (4, 4)
    assert torch.linalg.cholesky(-scores.mean(1).diag()).shape == (4, 4)
    assert torch.distributions.Normal(0, -scores.mean()).sample().isfinite()
    assert scores.isfinite().all() and not scores.mean().neg().log().isnan()


def test_experts_get_even_shares(dry):
    chosen = large(40_000, 8).softmax(1).topk(2).indices
    assert torch.bincount(chosen.flatten(), minlength=8).tolist() == [10_000] * 8
    assert made_up.SHAPE not in dry.unchecked_messages


def test_sequences_keep_their_true_lengths(dry):
    packed = nn.utils.rnn.pack_padded_sequence(large(3, 2, 20_000), [3, 2])
    assert nn.utils.rnn.pad_packed_sequence(packed)[1].tolist() == [3, 2]
    assert dry.unchecked_messages == [made_up.VALUES]


def test_attention_over_a_long_sequence_is_not_computed(dry):
    query = large(1, 1, HUGE, 16)
    assert gradient(lambda query: flex_attention(query, query, query).sum(), query).is_cuda


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="older releases may have no meta kernel for the fused layer")
def test_an_encoder_over_a_long_sequence_is_not_computed(dry):
    query = large(1, 1, HUGE, 16)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 16, batch_first=True), 1).cuda().eval()
    with torch.no_grad():
        assert encoder(query[0], src_key_padding_mask=torch.arange(HUGE).cuda()[None] > 9).shape == (1, HUGE, 16)


@pytest.mark.parametrize("operator", [torch.geqrf, lambda flags: flags.log_softmax(1)], ids=["no rule", "a rule"])
def test_a_wrong_dtype_is_not_taken_for_a_missing_shape_rule(dry, operator):
    with pytest.raises(RuntimeError, match="not implemented for 'Bool'"):
        operator(large(HUGE, HUGE // 64, dtype=torch.bool))
    assert not dry.excused


def test_a_librarys_operator_is_dry_inside(dry):
    library = torch.library.Library("dry_tests", "DEF")
    library.define("outer(Tensor row) -> Tensor")
    library.impl("outer", lambda row: row[:, None] * row, "CPU")
    product = torch.ops.dry_tests.outer(large(HUGE))
    library._destroy()
    assert (product.shape, product.is_cuda, are_known(product)) == ((HUGE, HUGE), True, False)


def test_what_is_tried_on_small_operands_warns_of_nothing(dry, recwarn):
    torch.stack([large(), large()], out=large(2, 300, 300))
    large().var()
    assert [str(each.message) for each in recwarn] == []


def test_the_scaler_never_skips_a_step(dry):
    model, scaler = nn.Linear(300, 300).cuda(), torch.amp.GradScaler()
    optimizer = torch.optim.Adam(model.parameters())
    with torch.autocast("cuda"):
        loss = model(large()).sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert optimizer.state[model.bias]["step"] == 1
    assert scaler.get_scale() == 65536


def test_hollow_tensors_can_be_read(dry):
    scores = large().cpu()
    assert scores.numpy().shape == (300, 300)
    assert len(scores.tolist()) == 300
    assert "device='cuda:0'" in repr(scores.cuda())


def test_a_storage_that_was_in_a_garbage_cycle_keeps_its_record(dry):
    weight = large()
    cycle = [weight.untyped_storage()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert (weight.is_cuda, are_known(weight)) == (True, False)
    assert torch.cuda.memory_allocated() >= weight.nbytes


def test_a_storage_can_be_freed_and_restored(dry):
    weight = torch.rand(HUGE // 2, HUGE // 2, device="cuda")
    row, storage = weight[-1], weight.untyped_storage()
    held = torch.cuda.memory_allocated()
    storage.resize_(0)
    assert torch.cuda.memory_allocated() <= held - weight.nbytes
    storage.resize_(weight.nbytes)
    assert torch.cuda.memory_allocated() >= weight.nbytes
    assert row.cpu().numpy()[-1] == 0 and row.is_cuda


def test_threads_and_compiled_functions_are_dry(dry):
    with ThreadPoolExecutor(1) as pool:
        weight = pool.submit(torch.rand, HUGE, HUGE).result()
    assert torch.compile(lambda x: (x @ x).relu())(weight).shape == (HUGE, HUGE)


class Scans(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        scan = torch.rand(HUGE, HUGE)
        return scan, scan.mean(), index


def test_a_workers_batches_arrive_as_known_as_they_were(dry):
    loader = DataLoader(Scans(), 2, num_workers=1, pin_memory=True, multiprocessing_context="fork")
    scans, means, indices = list(loader)[1]
    assert scans.shape == (2, HUGE, HUGE) and scans.is_pinned()
    assert list(map(are_known, (scans, means, indices))) == [False, False, True]
    assert indices.tolist() == [2, 3]
