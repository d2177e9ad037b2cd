"""What `inspect` lists in a checkpoint, against what PyTorch loads from it."""

import collections
from itertools import product

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

from miscast.artifacts.formats import read_stored

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = sorted({value for value in vars(torch).values() if isinstance(value, torch.dtype)}, key=str)
Pair = collections.namedtuple("Pair", "first second")


class Tagged(torch.Tensor):
    pass


class TaggedParameter(nn.Parameter):
    pass


def small_model():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)).eval()


def quantized(dtype):
    return torch.quantize_per_tensor(torch.ones(2, 4), 0.1, 0, dtype)


def stepped_optimizer():
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    return optimizer.state_dict()


ROWS = [torch.ones(2, 3), torch.ones(4, 3)]
VALUES = {
    "jagged": lambda: torch.nested.nested_tensor(ROWS, layout=torch.jagged),
    "nested": lambda: torch.nested.nested_tensor(ROWS),
    "coo": lambda: [torch.eye(3).to_sparse(), torch.ones(2, 3).double().to_sparse(1)],
    "compressed": lambda: [torch.eye(4).to_sparse_csc(), torch.eye(4).to_sparse_bsr(2), torch.eye(4).to_sparse_bsc(2)],
    "quantized": lambda: [quantized(dtype) for dtype in (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2)],
    "per channel": lambda: torch.quantize_per_channel(ROWS[0], torch.ones(2), torch.zeros(2).long(), 0, torch.qint8),
    "quantized model": lambda: torch.ao.quantization.quantize_dynamic(small_model()).state_dict(),
    "meta": lambda: small_model().to("meta").state_dict(),
    "lazy": lambda: nn.LazyBatchNorm1d().state_dict(),
    "subclass": lambda: [torch.ones(2).as_subclass(Tagged), TaggedParameter(torch.ones(3))],
    "wrapper": lambda: [TwoTensor(ROWS[0], ROWS[0] + 1), nn.Parameter(TwoTensor(ROWS[0], ROWS[0] + 1))],
    "shared": lambda: [ROWS[0], ROWS[0], ROWS[0][1], ROWS[0].T, torch.ones(1).expand(5, 5)],
    "lazy views": lambda: [torch.ones(2, dtype=torch.complex64).conj(), torch.empty(0, 3)],
    "containers": lambda: [Pair(*ROWS), collections.deque(ROWS), collections.defaultdict(list, a=ROWS), ROWS[0].max(0)],
    "keys": lambda: {(1, 2): ROWS[0], None: ROWS[1], 1.5: ROWS[0], b"k": ROWS[0], "_modules": ROWS[1]},
    "optimizer": stepped_optimizer,
    "no tensors": lambda: {"epoch": 3, "dtype": torch.float16, "size": torch.Size([2]), "best": np.float32(1)},
    "arrays": lambda: [
        np.array(["ab"], "T"),
        np.ma.masked_array([1.0, 2.0]),
        np.zeros(2, "M8[s]"),
        np.zeros(2, "i4,f4"),
        np.ones((2, 3))[:, 1],
    ],
}


def leaves(value):
    if isinstance(value, torch.Tensor | np.ndarray):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple | collections.deque) else []
    )


def check_against_torch(path):
    stored, loaded = read_stored(str(path)), leaves(torch.load(path, weights_only=False))
    assert len(stored.tensors) == len(loaded)
    assert not [note for note in stored.notes if "too low" in note] and stored.is_complete
    for listed, real in zip(stored.tensors, loaded, strict=True):
        if isinstance(real, np.ndarray):
            assert (listed.shape, listed.device) == (real.shape, None)
        elif nn.parameter.is_lazy(real):
            assert (listed.shape, listed.layout) == (None, "uninitialized")
        else:
            shape = None if real.is_nested else real.shape
            assert (f"torch.{listed.dtype}", listed.shape, listed.device) == (str(real.dtype), shape, str(real.device))


@pytest.mark.parametrize("kind", VALUES)
def test_each_kind_of_value(tmp_path, kind):
    # PyTorch itself cannot load a strided nested tensor from the legacy format.
    for protocol, zipped in product(range(1, 6), [True] if kind == "nested" else [True, False]):
        torch.save(VALUES[kind](), tmp_path / "m.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
        check_against_torch(tmp_path / "m.pt")


def test_every_dtype_that_torch_saves(tmp_path):
    saved = 0
    for dtype in DTYPES:
        try:
            torch.save(torch.empty(2, 4, dtype=dtype), tmp_path / "m.pt")
        except (KeyError, RuntimeError):
            continue
        check_against_torch(tmp_path / "m.pt")
        saved += 1
    assert saved > 20


def test_every_dtype_that_safetensors_saves(tmp_path):
    saved, path = 0, tmp_path / "m.safetensors"
    for dtype in DTYPES:
        try:
            save_file({"x": torch.empty(2, 4, dtype=dtype)}, path)
        except (KeyError, RuntimeError):
            continue
        (listed,) = read_stored(str(path)).tensors
        assert f"torch.{listed.dtype}" == str(dtype).removesuffix("_x2")
        assert list(listed.shape) == safe_open(path, "pt").get_slice("x").get_shape()
        saved += 1
    assert saved > 15


@pytest.mark.parametrize("header", [b"{}", b"  {}  ", b'{"__metadata__":null}'])
def test_unusual_safetensors_headers(tmp_path, header):
    path = tmp_path / "weights"
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    assert list(read_stored(str(path)).tensors) == safe_open(path, "pt").keys() == []


def test_a_checkpoint_without_checksums(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(small_model().state_dict(), tmp_path / "m.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    check_against_torch(tmp_path / "m.pt")


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_a_whole_module_with_tied_weights(tmp_path, zipped):
    model = nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4), nn.BatchNorm1d(4))
    model[1].weight = model[0].weight
    torch.save(model, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    assert [".".join(tensor.path) for tensor in read_stored(str(tmp_path / "m.pt")).tensors] == list(model.state_dict())


def test_a_tensor_under_two_names_is_pointed_out(tmp_path):
    weight = torch.ones(2, 2)
    torch.save({"a": weight, "tied": weight.detach(), "transposed": weight.T}, tmp_path / "tied.pt")
    torch.save(nn.LSTM(2, 2), tmp_path / "lstm.pt")  # `_flat_weights` repeats its parameters
    for name, repeats in (("tied.pt", 1), ("lstm.pt", 4)):
        (note,) = read_stored(str(tmp_path / name)).notes
        assert note.startswith(f"the count includes {repeats} of the same tensors again")


def test_frozen_torchscript(tmp_path):
    torch.jit.save(torch.jit.freeze(torch.jit.script(small_model())), tmp_path / "m.pt")
    constants = torch.jit.load(tmp_path / "m.pt").code_with_constants[1].const_mapping
    stored = read_stored(str(tmp_path / "m.pt"))
    assert {tensor.path: tensor.shape for tensor in stored.tensors} == {
        ("CONSTANTS", name): value.shape for name, value in constants.items()
    }
    assert len(constants) == 4 and "frozen" in stored.notes[0]


def test_traced_torchscript_leaves_out_its_example_inputs(tmp_path):
    model = small_model()
    torch.jit.trace(model, torch.ones(4)).save(tmp_path / "m.pt")
    stored = read_stored(str(tmp_path / "m.pt"))
    assert ([".".join(tensor.path) for tensor in stored.tensors], stored.notes) == (list(model.state_dict()), ())


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_tensors_out_of_reach_make_the_count_a_lower_bound(tmp_path, bare_miscast, zipped):
    boxed = np.empty(1, object)
    boxed[0] = torch.ones(2)
    torch.save({"x": torch.ones(1), "boxed": boxed}, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    lines = bare_miscast("inspect", "m.pt").stdout.splitlines()
    assert lines[0] == "m.pt: PyTorch checkpoint, at least 1 tensor and 1 NumPy array"
    assert any("the count is too low" in line for line in lines)


def test_an_exported_program_is_named(tmp_path):
    torch.export.save(torch.export.export(nn.Linear(2, 2), (torch.ones(2),)), tmp_path / "model.pt2")
    with pytest.raises(Exception, match=r"a `torch\.export` archive"):
        read_stored(str(tmp_path / "model.pt2"))
