"""Write what the installed PyTorch's metadata says of its operators into `core/op_data/generated.tsv`.

The file keeps what it has for other releases, so run this once under each new one. It needs PyYAML, `expecttest` and
PyTorch's headers, and no GPU:

    python scripts/generate_operator_table.py
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torchgen
from torchgen.gen import parse_native_yaml
from torchgen.model import BackendIndex, DeviceCheckType, DispatchKey, NativeFunction, OperatorName

from miscast.frameworks.pytorch.core.op_specs import GENERATED, stem_of

HEADING = """\
# Made by scripts/generate_operator_table.py. Do not edit: by_hand.toml overrides this file.
# The first row lists the releases of PyTorch that were read. Each other row has an operator, a field of OpSpec (with
# `=VALUE` if it goes by overload), the names that it holds, its source, and the releases in which it holds.
"""
RELEASE = ".".join(torch.__version__.split(".")[:2])
COMPUTE_CAPABILITY = 80
POLICIES = {
    "LOWER_PRECISION_FP": "lower",
    "FP32": "float32",
    "DIFFERENT_REDISPATCH_SIGNATURE": "float32",
    "FP32_SET_OPT_DTYPE": "float32_unless_given",
    "PROMOTE": "promote",
}
# OpInfo's rows that record what PyTorch chooses to test, or a kernel that no program calls on both devices.
TEST_CHOICES = re.compile(r"round|polygamma|batch_norm|scatter_reduce|norm$|torch\.|.*_backward")


class Fact(NamedTuple):
    operator: str
    field: str
    word: str
    source: str


def from_torchgen() -> Iterator[Fact]:
    """How CUDA checks each overload's devices, and the operators that only the CPU has."""
    folder = Path(torchgen.__file__).parent / "packaged/ATen/native"
    parsed = parse_native_yaml(str(folder / "native_functions.yaml"), str(folder / "tags.yaml"))
    functions = {each.func.name: each for each in parsed.native_functions if "generated" not in each.tags}
    cpu, cuda = (parsed.backend_indices[key] for key in (DispatchKey.CPU, DispatchKey.CUDA))
    any_cuda = [index for key, index in parsed.backend_indices.items() if key.name.endswith("CUDA")]
    on_cpu, on_cuda = set(), set()
    for name, function in functions.items():
        operator, kernel = stem_of(str(name.name)), functions[function.structured_delegate or name]
        if cpu.has_kernel(kernel) and not any(index.has_kernel(kernel) for index in any_cuda):
            on_cpu.add(operator)
        if cuda.has_kernel(kernel) or is_composite(function):
            on_cuda.add(operator)
        check = check_of(function, kernel, cuda)
        if not (may_mix_devices(function) or is_composite(function)):
            continue
        if check != "composite" or cpu.has_kernel(kernel):  # the dispatcher can tell the other composites
            yield Fact(operator, f"check={check}", str(name), "torchgen")
    for operator in on_cpu - on_cuda:
        yield Fact(operator, "cpu_only", "", "torchgen")


def may_mix_devices(function: NativeFunction) -> bool:
    """One tensor has one device, so its operator's check is never looked up."""
    tensors = [each.type for each in function.func.arguments.flat_all if each.type.is_tensor_like()]
    return len(tensors) > 1 or any(each.is_list_like() for each in tensors)


def is_composite(function: NativeFunction) -> bool:
    return function.has_composite_kernel and function.structured_delegate is None


def check_of(function: NativeFunction, kernel: NativeFunction, cuda: BackendIndex) -> str:
    if not cuda.has_kernel(kernel):  # a sparse kernel, if there is one, has the generated check
        return "composite" if is_composite(function) else "arguments"
    if function.device_check is not DeviceCheckType.NoCheck:
        return "structured" if kernel.structured else "arguments"
    if not kernel.structured:
        return "own"
    return "iterator" if (kernel.structured_inherits or "").startswith("TensorIterator") else "out"


def autocast_header() -> Path | None:
    """A wheel has the headers inside the package, and conda beside it."""
    paths = (Path(folder, "include/ATen/autocast_mode.h") for folder in (Path(torch.__file__).parent, sys.prefix))
    return next(filter(Path.exists, paths), None)


def from_autocast_lists(header: Path) -> Iterator[Fact]:
    text = header.read_text(encoding="utf-8").replace("\\\n", " ")
    macros = dict(re.findall(r"#define AT_FORALL_(\w+)\(_\)(.*)", text))
    for macro, policy in POLICIES.items():
        plain = (".".join(filter(None, parts)) for parts in re.findall(r"_\((\w+)(?:, (\w+))?\)", macros[macro]))
        for overload in (*plain, *re.findall(r'"([\w.]+)"', macros[macro])):
            yield Fact(stem_of(str(OperatorName.parse(overload).name)), f"autocast={policy}", overload, header.name)


def from_opinfo() -> Iterator[Fact]:
    """Aliases, and the dtypes that only one of the CPU and CUDA has."""
    from torch.testing._internal import common_cuda

    # Without a GPU these flags are all false, and CUDA would seem to lack bfloat16. OpInfo reads them on import.
    for name in dir(common_cuda):
        if flag := re.fullmatch(r"SM(\d+)OrLater", name):
            setattr(common_cuda, name, int(flag[1]) <= COMPUTE_CAPABILITY)
    from torch.testing._internal.common_methods_invocations import op_db

    for op in op_db:
        operator = as_the_mode_sees(op.name)
        for alias in {as_the_mode_sees(alias.name) for alias in op.aliases} - {operator}:
            yield Fact(operator, "aliases", alias, "OpInfo")
        if not TEST_CHOICES.match(op.name.removeprefix("nn.functional.")):
            cpu, cuda = set(op.supported_dtypes("cpu")), set(op.supported_dtypes("cuda"))
            for dtype in cpu ^ cuda:
                field = "refused" if dtype in cpu else "emulated"
                yield Fact(operator, field, str(dtype).removeprefix("torch."), "OpInfo")


def as_the_mode_sees(name: str) -> str:
    return stem_of(name.removeprefix("torch.").removeprefix("nn.functional.").replace(".", "_"))


def read() -> dict[str, set[Fact]]:
    """The facts in the file, by release."""
    lines = Path(GENERATED).read_text(encoding="utf-8").splitlines()
    (_, *covered), *rows = (line.split("\t") for line in lines if not line.startswith("#"))
    table: dict[str, set[Fact]] = {release: set() for release in covered}
    for operator, field, words, source, releases in rows:
        for release in covered if releases == "all" else releases.split():
            table[release].update(Fact(operator, field, word, source) for word in words.split(" "))
    return table


def write(table: dict[str, set[Fact]]) -> None:
    covered = sorted(table, key=lambda release: [int(number) for number in release.split(".")])
    grouped = defaultdict(list)
    for fact in sorted(set().union(*table.values())):
        releases = [release for release in covered if fact in table[release]]
        # The dispatcher says whether a release casts an operator, and so covers one that was never read.
        holds_in_all = releases == covered or fact.field.startswith("autocast=")
        grouped[fact.operator, fact.field, fact.source, "all" if holds_in_all else " ".join(releases)].append(fact.word)
    rows = [(operator, field, " ".join(words), *rest) for (operator, field, *rest), words in grouped.items()]
    text = "".join("\t".join(row) + "\n" for row in (("releases", *covered), *rows))
    Path(GENERATED).write_text(HEADING + text, encoding="utf-8", newline="\n")


def main() -> None:
    header = autocast_header() or sys.exit("this PyTorch has no ATen/autocast_mode.h")
    write(read() | {RELEASE: {*from_torchgen(), *from_autocast_lists(header), *from_opinfo()}})


if __name__ == "__main__":
    main()
