"""A large recurrent layer is one call in a dry run, with the results, gradients and errors of the whole."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from miscast.frameworks.pytorch.core.calls import tensors_in
from miscast.frameworks.pytorch.core.values import are_known

LAYERS = {
    "lstm": lambda: nn.LSTM(8, 64, 2, bidirectional=True, batch_first=True),
    "projected": lambda: nn.LSTM(8, 128, 2, proj_size=16, dropout=0.1),
    "gru": lambda: nn.GRU(8, 128, batch_first=True, bias=False),
    "plain": lambda: nn.RNN(8, 128, nonlinearity="relu"),
}


def results_of(layer, is_packed, device):
    layer, data = layer.to(device), torch.ones(30, 30, 8, device=device, requires_grad=True)
    output, states = layer(pack_padded_sequence(data, torch.arange(30, 0, -1) // 4 + 23) if is_packed else data)
    results = [output.data if is_packed else output, *tensors_in((states,))]
    results[1].sum().backward()
    return [*results, data.grad, *(weight.grad for weight in layer.parameters())]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("is_packed", [False, True], ids=["padded", "packed"])
@pytest.mark.parametrize("kind", LAYERS)
def test_the_results_are_laid_out_as_the_whole_layers(adapted, kind, is_packed):
    whole = [(each.shape, each.dtype, each.is_contiguous()) for each in results_of(LAYERS[kind](), is_packed, "cpu")]
    with adapted(virtual="cuda", dry=True):
        results = results_of(LAYERS[kind](), is_packed, "cuda")
        assert [(each.shape, each.dtype, each.is_contiguous()) for each in results] == whole
        assert all(each.is_cuda for each in results) and not any(map(are_known, results[:2]))


@pytest.mark.parametrize(("layer", "reserve"), [(nn.LSTM, 736_000_000), (nn.GRU, 864_000_000)])
def test_the_reserve_is_kept_until_the_backward_pass(dry, layer, reserve):
    layer, data = layer(123, 320, 4).cuda(), torch.rand(2500, 10, 123, device="cuda")
    layer(data)[0].sum().backward()  # for the workspaces and the gradients
    before = torch.cuda.memory_allocated()
    output = layer(data)[0]
    assert torch.cuda.memory_allocated() - before == pytest.approx(reserve + output.nbytes, rel=0.01)
    output.sum().backward()
    assert torch.cuda.memory_allocated() - before == pytest.approx(output.nbytes, rel=0.05)


def test_a_small_layer_is_computed(dry):
    layer, data = nn.GRU(2, 3), torch.rand(5, 1, 2)
    assert layer(data)[0].tolist() == layer.cuda()(data.cuda())[0].tolist()


def test_faults_are_raised_as_in_a_full_run(dry):
    layer, data = nn.GRU(8, 128).cuda(), torch.rand(30, 30, 8, device="cuda")
    with pytest.raises(RuntimeError, match="not at the same device"):
        layer(data, torch.zeros(1, 30, 128))
    with pytest.raises(RuntimeError, match="only be called in training mode"):
        layer.eval()(data)[0].sum().backward()
    with torch.inference_mode(), torch.autocast("cuda"):
        assert (layer(data)[0].dtype, layer(data[:, 0])[0].shape) == (torch.float16, (30, 128))
