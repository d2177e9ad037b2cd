"""Messages from PyTorch's CPU and CUDA libraries, many of which no virtual GPU raises."""

import pytest
import torch

from miscast.frameworks.pytorch.diagnosis import symptoms
from miscast.frameworks.pytorch.diagnosis.call_operands import Slot
from miscast.model.facts import DeviceFault, DtypeFault, MissingDevice, ObjectArray, ShapeFault

MESSAGES = {
    DtypeFault: [
        "mixed dtype (CPU): all inputs must share same datatype.",
        "topk does not support bool dtypes on CPU",
        "kl_div: Integral inputs not supported.",
        "Boolean inputs not supported for relu",
        "torch.gradient does not support uint8 input.",
        "found_inf must be a float tensor.",
        "offsets must be int32.",
        "start must be an 0-dim integral Tensor.",
        "Only fp32, half & bf16 supported at the moment",
        "Expected a.scalar_type() == b.scalar_type() to be true, but got false.",
        "Input type (torch.cuda.FloatTensor) and weight type (CUDABFloat16Type) should be the same",
    ],
    DeviceFault: [
        "cu_seqlens_q must be on CUDA",
        "Expected input.is_cuda() to be true, but got false.",
        "Tensors must be CUDA and dense",
        "Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor) should be the same",
    ],
    MissingDevice: [
        "CUDA error: invalid device ordinal",
        "Attempting to deserialize object on a MPS device but torch.mps.is_available() is False.",
    ],
    ObjectArray: [
        "can't convert np.ndarray of type numpy.datetime64. The only supported types are: float64, float32, and bool.",
        "can't convert np.ndarray of type numpy.str_. The only supported types are: float64, float32, and bool.",
        "default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; found object",
    ],
    ShapeFault: [
        "pad should be at most half of effective kernel size, but got pad=3",
        "expand(torch.LongTensor{[2, 3]}, size=[3]): the number of sizes provided (1) must be greater or equal",
    ],
    None: [
        "CUDA error: no kernel image is available for execution on the device",
        "RNG state must be contiguous",
        "Cannot cast array data from dtype('O') to dtype('float64') according to the rule 'safe'",
        "can't convert Sparse layout tensor to numpy. Use Tensor.to_dense() first.",
    ],
}


@pytest.mark.parametrize(("symptom", "message"), [(key, each) for key in MESSAGES for each in MESSAGES[key]])
def test_a_message_has_its_symptom(symptom, message):
    assert symptoms.symptom_of(RuntimeError(message)) is symptom


@pytest.mark.parametrize(
    "message",
    [
        "batch_sizes tensor should be on CPU, but got cuda:0",
        "'lengths' argument should be a 1D CPU int64 tensor, but got 1D cuda:0 Long tensor",
        "tensor_split expected tensor_indices_or_sections to be on cpu, but it's on cuda:0",
        "RNG state must be a torch.ByteTensor",
    ],
)
def test_some_operands_must_be_on_the_cpu(message):
    assert symptoms.demanded_device(RuntimeError(message)) == "cpu"


@pytest.mark.parametrize(("device", "symptom"), [("cuda", DtypeFault), ("cpu", DeviceFault)])
def test_the_operands_decide_when_a_message_names_both_kinds(virtual_cuda, device, symptom):
    error = RuntimeError("params and grads must have same dtype, device, and layout")
    slots = [Slot(torch.ones(1, device="cuda"), "params"), Slot(torch.ones(1, device=device).half(), "grads")]
    assert symptoms.corrected(symptoms.symptom_of(error), error, "_fused_sgd_", slots) is symptom
