import copy
import io
import pickle
import sys
import zipfile

import pytest
import torch
from torch import nn

from miscast.frameworks.common.lineage import steps_of
from miscast.frameworks.pytorch.core.tags import link_of
from miscast.model.origins import How

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*", "ignore:TypedStorage is deprecated")


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    file.seek(0)
    return file


def this_line():
    return sys._getframe(1).f_lineno


def assert_loaded_at(tensor, line, device):
    step = steps_of(link_of(tensor))[0]
    assert (step.how, step.stack[0].line, step.device) == (How.LOADED, line, device)
    assert f"torch.{step.dtype}" == str(tensor.dtype)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("map_location", "expected"),
    [
        (None, ["cpu", "cuda:1"]),
        ("cpu", ["cpu", "cpu"]),
        ("cuda", ["cuda:0", "cuda:0"]),
        (torch.device("cuda:1"), ["cuda:1", "cuda:1"]),
        ({"cuda:1": "cuda:0"}, ["cpu", "cuda:0"]),
        (lambda storage, location: storage, ["cpu", "cpu"]),
        (lambda storage, location: storage.cuda(1), ["cuda:1", "cuda:1"]),
        (lambda storage, location: None, ["cpu", "cuda:1"]),
    ],
)
def test_map_location(virtual_cuda, map_location, expected, zipped):
    file = saved([torch.arange(3), torch.arange(3.0, device="cuda:1")], _use_new_zipfile_serialization=zipped)
    loaded = torch.load(file, map_location=map_location)
    assert [str(tensor.device) for tensor in loaded] == expected
    assert [tensor.tolist() for tensor in loaded] == [[0, 1, 2]] * 2


def test_views_still_share_memory_after_a_mapped_load(virtual_cuda, tmp_path):
    whole = torch.zeros(4, device="cuda")
    torch.save([whole, whole[2:]], tmp_path / "views.pt")
    whole, part = torch.load(tmp_path / "views.pt", mmap=True)
    part.fill_(1)
    assert (whole.tolist(), str(whole.device)) == ([0, 0, 1, 1], "cuda:0")


def test_loading_onto_meta(virtual_cuda):
    assert torch.load(saved(torch.ones(1, device="cuda")), map_location="meta").device.type == "meta"


class Remembering(nn.Linear):
    def __init__(self, device):
        super().__init__(2, 2, device=device)
        self.host, self.device, self.noise = torch.device("cpu"), torch.device(device), torch.Generator(device)

    def forward(self, values):
        return super().forward(values.to(self.device)) + torch.rand(2, generator=self.noise, device=self.device)


@pytest.mark.parametrize(("virtual", "device"), [("cuda", "cuda:1"), ("mps", "mps:0")])
def test_a_whole_module_works_with_and_without_the_virtual_gpu(adapted, virtual, device):
    with adapted(virtual=virtual, gpus=2):
        model = Remembering(device)
        content = saved(model).getvalue()
        expected = model(torch.ones(2)).tolist()
    assert b"miscast" not in content
    plain = torch.load(io.BytesIO(content), weights_only=False)
    assert (plain(torch.ones(2)).tolist(), str(plain.device)) == (expected, "cpu")
    with adapted(virtual=virtual, gpus=2):
        again = torch.load(io.BytesIO(content), weights_only=False)
        places = [str(each) for each in (again.host, again.device, again.noise.device, again.weight.device)]
        assert (again(torch.ones(2)).tolist(), places) == (expected, ["cpu", device, device, device])


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}])
def test_a_training_checkpoint_loads_with_and_without_the_virtual_gpu(adapted, options):
    def places():
        loaded = torch.load(io.BytesIO(content), weights_only="pickle_protocol" not in options)
        moments = loaded["optimizer"]["state"][0]
        tensors = (loaded["empty"], loaded["model"]["weight"], moments["exp_avg"], moments["step"], loaded["random"])
        assert loaded["model"]["weight"].tolist() == weights
        return [loaded["device"].type, *(tensor.device.type for tensor in tensors)]

    with adapted(virtual="cuda"):
        model = nn.Linear(2, 1).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(2, device="cuda")).backward()
        optimizer.step()
        state = {"empty": torch.ones(0).cuda(), "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        state |= {"random": torch.cuda.get_rng_state(), "device": torch.device("cuda")}
        content, weights = saved(state, **options).getvalue(), model.weight.tolist()
    assert places() == ["cpu"] * 6
    with adapted(virtual="cuda"):
        assert places() == ["cuda"] * 4 + ["cpu"] * 2
    for other in ("mps", "off"):
        with adapted(virtual=other):
            assert places() == ["cpu"] * 6


def test_a_file_of_cpu_tensors_is_the_one_that_plain_python_writes(adapted):
    value = {"weights": torch.ones(2), "device": torch.device("cpu")}
    plain = [saved(value).getvalue(), pickle.dumps(value)]
    with adapted(virtual="cuda"):
        assert [saved(value).getvalue(), pickle.dumps(value)] == plain


def test_pickles_load_with_and_without_the_virtual_gpu(adapted):
    with adapted(virtual="cuda"):
        pickled = pickle.dumps([torch.arange(2).cuda(), torch.cuda.default_generators[0]])
    values, generator = pickle.loads(pickled)
    assert (values.tolist(), values.device.type, generator.device.type) == ([0, 1], "cpu", "cpu")
    with adapted(virtual="cuda"):
        assert [str(each.device) for each in pickle.loads(pickled)] == ["cuda:0", "cuda:0"]


def test_files_of_the_old_format_can_follow_each_other(virtual_cuda):
    file = io.BytesIO()
    for device in ("cuda:1", "cpu", "cuda:0"):
        torch.save(torch.ones(1, device=device), file, _use_new_zipfile_serialization=False)
    file.seek(0)
    assert [str(torch.load(file).device) for _ in range(3)] == ["cuda:1", "cpu", "cuda:0"]


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_loads_under_plain_python(adapted, tmp_path):
    from torch.distributed import checkpoint

    with adapted(virtual="cuda"):
        checkpoint.save({"w": torch.arange(2.0).cuda(), "held": {1: torch.ones(1).cuda()}}, checkpoint_id=tmp_path)
    state = {"w": torch.zeros(2), "held": {1: torch.zeros(1)}}
    checkpoint.load(state, checkpoint_id=tmp_path)
    assert (state["w"].tolist(), state["held"][1].tolist()) == ([0, 1], [1])


def test_files_from_hardware_name_their_device(adapted, tmp_path):
    torch.save(torch.ones(1), tmp_path / "plain.pt")
    torch.jit.script(nn.Linear(2, 2)).save(tmp_path / "script.pt")
    for name in ("plain", "script"):
        with zipfile.ZipFile(tmp_path / f"{name}.pt") as cpu, zipfile.ZipFile(tmp_path / f"{name}.mps", "w") as gpu:
            for entry in cpu.namelist():
                gpu.writestr(entry, cpu.read(entry).replace(b"cpu", b"mps" if entry.endswith("data.pkl") else b"cpu"))
    with adapted(virtual="mps"):
        assert torch.load(tmp_path / "plain.mps").is_mps
        assert torch.jit.load(tmp_path / "script.mps").bias.is_mps


def test_mps_files_name_mps(virtual_mps):
    locations = []
    file = saved(torch.ones(1, device="mps"))
    assert str(torch.load(file, map_location=lambda storage, location: locations.append(location)).device) == "mps:0"
    assert locations == ["mps"]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_stay_on_their_device(virtual_cuda, duplicate):
    tensor = torch.ones(2, device="cuda:1")
    for value in (tensor, nn.Parameter(tensor), tensor.to_sparse(), tensor.storage()):
        assert str(duplicate(value).device) == "cuda:1"


@pytest.mark.parametrize(("virtual", "device"), [("cuda", "cuda:0"), ("off", "cpu")])
def test_a_loaded_tensor_knows_its_line(adapted, virtual, device):
    with adapted(virtual=virtual):
        file = saved(torch.ones(2, dtype=torch.float64))
        assert_loaded_at(torch.load(file, map_location=device), this_line(), device)


@pytest.mark.parametrize(("virtual", "device"), [("cuda", "cuda:1"), ("cuda", "cpu"), ("off", "cpu")])
def test_safetensors(adapted, tmp_path, virtual, device):
    files = pytest.importorskip("safetensors.torch")
    with adapted(virtual=virtual, gpus=2):
        files.save_file({"w": torch.arange(4.0).half().to(device)}, tmp_path / "w.safetensors")
        assert_loaded_at(files.load_file(tmp_path / "w.safetensors", device)["w"], this_line(), device)
        assert_loaded_at(files.load((tmp_path / "w.safetensors").read_bytes())["w"], this_line(), "cpu")
        with sys.modules["safetensors"].safe_open(tmp_path / "w.safetensors", framework="pt", device=device) as file:
            part = file.get_slice("w")[1:3]
            assert (file.keys(), part.tolist(), str(part.device)) == (["w"], [1, 2], device)


class Labelled(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.label = "cpu"


def test_torchscript_files_keep_their_device(virtual_cuda, tmp_path):
    module = Labelled().to("cuda:1")
    torch.jit.script(module).save(tmp_path / "model.pt")
    loaded = torch.jit.load(tmp_path / "model.pt")
    assert (str(loaded.weight.device), loaded.label, loaded.bias.tolist()) == ("cuda:1", "cpu", module.bias.tolist())
    assert_loaded_at(torch.jit.load(tmp_path / "model.pt", map_location="cpu").weight, this_line(), "cpu")


def test_torchscript_on_several_devices_loads_with_and_without_the_virtual_gpu(adapted, tmp_path):
    def places():
        extra = {"notes": ""}
        loaded = torch.jit.load(tmp_path / "model.pt", _extra_files=extra)
        assert extra == {"notes": b"kept"}
        return [str(parameter.device) for parameter in loaded.parameters()]

    with adapted(virtual="cuda", gpus=2):
        model = nn.Sequential(*(nn.Linear(2, 2, bias=False, device=device) for device in ("cuda:1", "cpu", "cuda:0")))
        torch.jit.save(torch.jit.script(model), tmp_path / "model.pt", _extra_files={"notes": "kept"})
    assert places() == ["cpu"] * 3
    with adapted(virtual="cuda", gpus=2):
        assert places() == ["cuda:1", "cpu", "cuda:0"]


def test_a_traced_module_goes_through_a_buffer(virtual_cuda):
    file, inputs = io.BytesIO(), torch.ones(2, device="cuda")
    torch.jit.save(torch.jit.trace(nn.Sequential(nn.Linear(2, 2)).cuda(), inputs), file)
    file.seek(0)
    assert {str(parameter.device) for parameter in torch.jit.load(file).parameters()} == {"cuda:0"}


def test_a_missing_torchscript_file_gets_pytorchs_error(virtual_cuda, tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        torch.jit.load(tmp_path / "missing.pt")


def test_a_data_parallel_model_can_be_called_with_and_without_the_virtual_gpu(adapted):
    with adapted(virtual="cuda", gpus=2):
        model = nn.DataParallel(nn.Linear(2, 2).cuda())
        content, expected = saved(model).getvalue(), model(torch.ones(2, 2)).tolist()
    result = torch.load(io.BytesIO(content), weights_only=False)(torch.ones(2, 2))
    torch.testing.assert_close(result, torch.tensor(expected))
    with adapted(virtual="cuda", gpus=2):
        again = torch.load(io.BytesIO(content), weights_only=False)
        assert again.device_ids == [0, 1] and again(torch.ones(2, 2)).is_cuda


def test_an_exported_program_loads_with_and_without_the_virtual_gpu(adapted, tmp_path):
    class Model(nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.ones(2, device=x.device)

    with adapted(virtual="cuda"):
        model, x = Model(2, 2).cuda(), torch.ones(1, 2).cuda()
        torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
        expected = model(x).tolist()
    assert torch.export.load(tmp_path / "model.pt2").module()(torch.ones(1, 2)).tolist() == expected
    with adapted(virtual="cuda"):
        assert torch.export.load(tmp_path / "model.pt2").state_dict["weight"].is_cuda
