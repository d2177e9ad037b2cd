import pytest
import torch
from torch import nn

traces = pytest.mark.skipif(torch.__version__ < (2, 10), reason="graph breaks are unchecked on older releases")


def whole(function):
    return torch.compile(function, fullgraph=True)


@traces
def test_a_break_fails_only_under_fullgraph(virtual_cuda):
    def sign(x):
        return x + 1 if x.sum() > 0 else x - 1

    x = torch.ones(2, device="cuda")
    assert torch.compile(sign)(x).tolist() == [2, 2]
    with pytest.raises(torch._dynamo.exc.Unsupported, match=r"(?i)data-dependent") as raised:
        whole(sign)(x)
    assert "graph_breaks.py" not in str(raised.value).replace(__file__, "")
    assert not virtual_cuda.excused


@traces
def test_the_trace_takes_the_gpus_branch_and_has_no_effect(virtual_cuda):
    calls, layer = [], nn.BatchNorm1d(2).cuda()

    def step(x):
        calls.append(1)
        x = layer(x) + torch.ones(2, device=x.device) + torch.ones(2).cuda()
        return x if x.is_cuda or x.sum() > 0 else -x

    assert whole(step)(torch.ones(3, 2, device="cuda")).is_cuda
    assert (calls, layer.num_batches_tracked.item(), virtual_cuda.unchecked_messages) == ([1], 1, [])


@traces
def test_evaluation_is_traced_apart_from_training(virtual_cuda):
    class Model(nn.Module):
        def forward(self, x):
            return x + 1 if self.training or x.sum() > 0 else x

    model, x = whole(Model()), torch.ones(2, device="cuda")
    model(x)
    with pytest.raises(torch._dynamo.exc.Unsupported):
        model.eval()(x)


@traces
def test_more_kinds_of_call_than_are_traced_are_unchecked(virtual_cuda):
    double, x = whole(lambda x, *rest: x * 2), torch.ones(2, device="cuda")
    for count in range(5):
        assert not virtual_cuda.unchecked_messages
        double(x, *[None] * count)
    assert "graph breaks" in virtual_cuda.unchecked_messages[0]


def test_a_fault_is_left_to_the_eager_call(virtual_cuda):
    with pytest.raises(RuntimeError, match="same dtype"):
        whole(lambda x: x @ x.double())(torch.ones(2, 2, device="cuda"))
    assert not virtual_cuda.unchecked_messages


def test_what_the_trace_cannot_follow_is_unchecked(virtual_cuda):
    def step(x):
        return x * torch.ones(2).type("torch.cuda.FloatTensor")

    assert whole(step)(torch.ones(2, device="cuda")).tolist() == [1, 1]
    assert "looking for graph breaks" in virtual_cuda.unchecked_messages[0]


@pytest.mark.parametrize(
    ("options", "reuses_outputs"),
    [
        ({"mode": "reduce-overhead"}, True),
        ({"mode": "max-autotune"}, True),
        ({"options": {"triton.cudagraphs": True}}, True),
        ({"backend": "cudagraphs"}, True),
        ({"mode": "max-autotune-no-cudagraphs"}, False),
        ({}, False),
    ],
)
def test_outputs_that_cuda_graphs_would_overwrite_are_unchecked(virtual_cuda, options, reuses_outputs):
    model = torch.compile(nn.Linear(2, 2), **options)
    model(torch.ones(2))
    assert not virtual_cuda.unchecked_messages
    model.cuda()
    assert torch.cat([model(torch.ones(2, device="cuda")) for _ in range(3)]).shape == (6,)
    assert ["overwrites its outputs" in each for each in virtual_cuda.unchecked_messages] == [True] * reuses_outputs


def test_the_closing_line_says_that_no_backend_was_tried_once_compiled_code_has_run(virtual_cuda):
    x = torch.ones(2, device="cuda")
    double = torch.compile(lambda x: 2 * x)
    torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
    assert not virtual_cuda.disclosures
    assert double(x).tolist() == [2, 2]
    assert virtual_cuda.disclosures == ["`torch.compile` ran eagerly, so its backend was not tried."]


def test_a_stance_of_the_programs_stops_the_trace_and_starts_no_compiler(virtual_cuda):
    def sign(x):
        return x + 1 if x.sum() > 0 else x - 1

    compiled, x = whole(sign), torch.ones(2, device="cuda")
    with torch.compiler.set_stance("force_eager"):
        assert compiled(x).is_cuda
    with torch.compiler.set_stance("default"), pytest.raises(RuntimeError, match="same device"):
        torch.compile(lambda x: x + torch.ones(2), backend="eager")(x)
