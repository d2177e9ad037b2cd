"""How CUDA checks each ATen operator's devices, read from the `native_functions.yaml` that PyTorch installs."""

import os
import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from importlib.util import find_spec


class Check(Enum):
    GENERATED = auto()  # every tensor on the first one's device
    ITERATOR = auto()  # TensorIterator, which may admit a 0-dim CPU input
    OUT = auto()  # only `out=` is checked
    HAND_WRITTEN = auto()  # the kernel checks for itself
    COMPOSITE = auto()  # no check of its own: the operators that it calls are judged
    NO_KERNEL = auto()  # CUDA has no dense kernel


@dataclass(frozen=True)
class Schema:
    check: Check
    wrapper: str = ""  # the generated function that a message names
    composite_key: str = ""  # the dispatch key of a composite's kernel


_CUDA_KERNEL = re.compile(r"^    (\w+, )*CUDA(, \w+)*:|^  ufunc_inner_loop:", re.MULTILINE)
_CPU_KERNEL = re.compile(r"^    (\w+, )*CPU(, \w+)*:", re.MULTILINE)
_COMPOSITE_KERNEL = re.compile(r"^    (?:\w+, )*(Composite\w+?Autograd(?:NonFunctional)?)[,:]", re.MULTILINE)
_DELEGATE = re.compile(r"^  structured_delegate: (\S+)", re.MULTILINE)


@cache
def _entries() -> dict[str, str]:
    """Each operator's text, by `name.overload`. The file is regular enough to need no YAML parser, which is slow."""
    spec = find_spec("torchgen")
    assert spec is not None and spec.origin is not None, "torchgen is part of every PyTorch wheel"
    path = os.path.join(os.path.dirname(spec.origin), "packaged", "ATen", "native", "native_functions.yaml")
    with open(path, encoding="utf-8") as file:
        return {entry[: entry.index("(")]: entry for entry in file.read().split("\n- func: ")[1:]}


@cache
def schema_of(operator: str) -> Schema | None:
    """The schema of `name.overload`, or None for an operator that is generated or comes from an extension."""
    entry = _entries().get(operator)
    if entry is None:
        return None
    name, _, overload = operator.partition(".")
    delegate = _DELEGATE.search(entry)
    kernel = _entries()[delegate[1]] if delegate else entry
    structured = "\n  structured: True" in kernel
    if not _CUDA_KERNEL.search(kernel):
        if composite := _COMPOSITE_KERNEL.search(entry):
            return Schema(Check.COMPOSITE, composite_key=composite[1])
        if not structured and "\n  dispatch:" not in entry:
            return Schema(Check.COMPOSITE, composite_key="CompositeImplicitAutograd")
        return Schema(Check.NO_KERNEL, f"{overload}_{name}")
    if "\n  device_check: NoCheck" not in entry:
        is_out = "Tensor(a!)" in entry.partition("*")[2].partition("->")[0]
        return Schema(
            Check.GENERATED, _structured_wrapper(name, overload, is_out) if structured else f"{overload}_{name}"
        )
    if not structured:
        return Schema(Check.HAND_WRITTEN)
    return Schema(Check.ITERATOR if "structured_inherits: TensorIterator" in kernel else Check.OUT)


def _structured_wrapper(name: str, overload: str, is_out: bool) -> str:
    return "_".join(filter(None, (name, "out" if is_out else "", overload)))


@cache
def cpu_only_functions() -> frozenset[str]:
    """The names of operators that have a CPU kernel and nothing for CUDA, in every overload."""
    lacking = {
        operator.partition(".")[0]
        for operator, entry in _entries().items()
        if "\n    CPU" in entry and "CUDA" not in entry and "Composite" not in entry and _CPU_KERNEL.search(entry)
    }
    served = {
        name
        for operator in _entries()
        if (name := operator.partition(".")[0]) in lacking
        and (schema := schema_of(operator))
        and schema.check is not Check.NO_KERNEL
    }
    return frozenset(lacking - served)
