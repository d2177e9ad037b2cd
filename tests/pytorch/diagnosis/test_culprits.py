"""Calls in which only `bad` is wrong. Each stands for a way in which a message or a signature misleads."""

import pytest
import torch

from miscast.frameworks.pytorch.diagnosis.call_operands import role_of
from miscast.model.operands import Role

PRELUDE = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\nx = torch.arange(9.0).view(3, 3)\n"

# The wrong operand, the call, and the dtype that it needs.
WRONG_DTYPES = {
    "a message that names the CPU": ("x.double()", "nn.LayerNorm(3)(bad)", "float32"),
    "a message with a capital": ("x.long()", "F.kl_div(x, bad)", "float32"),
    "a method whose schema has `self` second": ("(x > 1).float()", "x.where(bad, x / 2)", "bool"),
    "an overload of an operator": ("(x % 3).double()", "torch.ops.aten.gather.default(x, 1, bad)", "int64"),
    "an integer by another name": ("torch.arange(3).int()", "torch.searchsorted(x[0], x, sorter=bad)", "int64"),
    "an integer beside whole numbers": ("torch.tensor(1.0)", "x.narrow(0, bad, 1)", "int64"),
    "an int32 argument": ("torch.tensor([1, 2, 3])", "torch.lu_unpack(x, bad)", "int32"),
    "a second output": ("torch.zeros(3).int()", "torch.max(x, 1, out=(torch.zeros(3), bad))", "int64"),
    "a tensor as a Python integer": ("torch.tensor(1.0)", "range(bad)", "int64"),
    "bytes as indices": ("torch.tensor([0, 1, 2, 2]).byte()", "x[bad]", "int64"),
    "labels that are also out of range": ("torch.tensor([0, 1, 255]).int()", "F.nll_loss(x, bad)", "int64"),
    "a matrix that is also singular": ("torch.zeros(2, 2).long()", "torch.linalg.inv(bad)", "float32"),
    "two complex dtypes": ("x.cdouble()", "x.cfloat() @ bad", "complex64"),
    "a scripted model nearby": ("x.double()", "model = torch.jit.script(nn.Linear(3, 3)); x @ bad", "float32"),
}
WRONG_SHAPES = {
    "a message that names a dtype": "x.narrow(0, torch.tensor([0, 1]), 1)",
    "a message that prints the tensor's type": "x.expand(3)",
    "a mask of bytes": "x[torch.tensor([0, 2, 2, 0]).byte()]",
}


@pytest.mark.parametrize(("bad", "call", "wanted"), WRONG_DTYPES.values(), ids=WRONG_DTYPES)
def test_the_wrong_operand_alone_is_blamed(miscast, write, bad, call, wanted):
    write("train.py", f"{PRELUDE}bad = {bad}\n{call}\n")
    [finding] = miscast("run", "--virtual", "cuda", "train.py").of("error")
    assert (finding["kind"], finding["wanted"], finding["origin"]["line"]) == ("dtype", wanted, 5)
    assert "`bad`" in finding["message"]
    assert sum(label["primary"] for label in finding["labels"]) == 1


@pytest.mark.parametrize("call", WRONG_SHAPES.values(), ids=WRONG_SHAPES)
def test_a_wrong_shape_is_not_taken_for_a_wrong_dtype(miscast, write, call):
    write("train.py", PRELUDE + call)
    assert [each["rule"] for each in miscast("run", "--virtual", "cuda", "train.py").of("error")] == ["shape-mismatch"]


def test_a_cast_that_only_rewords_an_error_is_no_remedy(miscast, write):
    write("train.py", PRELUDE + "x[0] = torch.ones(2, 3)")  # "expand(torch.FloatTensor{[2, 3]}, size=[3]): ..."
    assert "dtype" not in [each["kind"] for each in miscast("run", "--virtual", "cuda", "train.py").findings]


def test_the_batch_sizes_of_a_packed_sequence_are_not_data():
    assert role_of("check_input", "batch_sizes", torch.tensor([1])) is Role.INDEX


def test_a_float64_input_to_a_norm_is_explained_without_tracking(miscast, write):
    write("train.py", f"{PRELUDE}bad = x.double()\nlayer = nn.LayerNorm(3)\nlayer(bad)\n")
    [finding] = miscast("run", "--virtual", "off", "--no-track", "train.py").findings
    assert finding["message"] == "`layer` is float32, but `bad` is float64"


def test_a_cast_that_had_a_line_to_itself_is_removed_with_it(miscast, write):
    write("train.py", f"{PRELUDE}y = torch.ones(3, 3)\ny = y.double()\nprint(nn.Linear(3, 1)(y).shape)\n")
    changes = [line for line in miscast("fix", "train.py").stdout.splitlines()[2:] if line[0] in "+-"]
    assert changes == ["-y = y.double()"]
