"""CUDA's general rules for operands on different devices. Each raises PyTorch's error, or gives the result's device."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from miscast.frameworks.pytorch.virtual.ops import wording


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor argument whose device is known."""

    name: str
    tensor: Tensor
    device: str
    is_output: bool = False
    is_keyword: bool = False

    @property
    def is_scalar(self) -> bool:
        return self.tensor.dim() == 0

    @property
    def is_cpu_scalar(self) -> bool:
        return self.device == "cpu" and not self.is_output and self.is_scalar


def common_device(operands: Sequence[Operand]) -> str:
    """The first device that is not the CPU, outputs first."""
    ordered = sorted(operands, key=lambda operand: not operand.is_output)
    return next((operand.device for operand in ordered if operand.device != "cpu"), "cpu")


def check_arguments(operands: Sequence[Operand], wrapper: str) -> str:
    """The generated check: `out` arguments, then positional tensors, with no exemption. Keyword tensors are skipped."""
    checked = [operand for operand in operands if operand.is_keyword and operand.is_output]
    checked += [operand for operand in operands if not operand.is_keyword]
    if common_device(operands) == "mps:0":  # which has no generated check, and whose kernels read CPU scalars
        checked = [operand for operand in checked if not operand.is_cpu_scalar]
    for operand in checked[1:]:
        if operand.device != checked[0].device:
            raise RuntimeError(wording.wrong_argument(operand.name, operand.device, checked[0].device, wrapper))
    return common_device(checked or operands)


def iterate(operands: Sequence[Operand], scalars: int) -> str:
    """TensorIterator's check, for a kernel that admits so many 0-dim CPU inputs."""
    common, admitted = common_device(operands), 0
    for operand in sorted(operands, key=lambda operand: not operand.is_output):
        if operand.device == common:
            continue
        if not (scalars and operand.is_cpu_scalar):
            raise RuntimeError(wording.two_devices(common, operand.device))
        admitted += 1
        if admitted > scalars:
            raise RuntimeError(wording.TOO_MANY_SCALARS)
    return common


def check_out(operands: Sequence[Operand]) -> str:
    device = common_device([operand for operand in operands if not operand.is_output] or operands)
    for operand in operands:
        if operand.is_output and operand.device != device:
            raise RuntimeError(f"Expected out tensor to have device {device}, but got {operand.device} instead")
    return device
