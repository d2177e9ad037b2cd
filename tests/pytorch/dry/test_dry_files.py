"""Checkpoints in a dry run are neither read nor written, and nothing that it saves is left."""

import io
import pickle

import pytest
import safetensors.torch
import torch

from miscast.frameworks.pytorch.core.values import are_known

SIDE = 1 << 15  # a square of this side takes 4 GiB


def through_pickle(state, path):
    path.write_bytes(pickle.dumps(state))
    return pickle.loads(path.read_bytes())


def through_buffer(state, path):
    torch.save(state, buffer := io.BytesIO())
    path.write_bytes(buffer.getvalue())
    return torch.load(io.BytesIO(path.read_bytes()))


def through_bytes(state, path):
    path.write_bytes(safetensors.torch.save(state))
    return {name: tensor.cuda() for name, tensor in safetensors.torch.load(path.read_bytes()).items()}


ROUND_TRIPS = {
    "archive": lambda state, path: torch.save(state, path) or torch.load(path),
    "mapped": lambda state, path: torch.save(state, path) or torch.load(path, mmap=True),
    "old format": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False) or torch.load(path),
    "buffer": through_buffer,
    "pickle": through_pickle,
    "safetensors": lambda state, path: safetensors.torch.save_file(state, path) or safetensors.torch.load_file(path, 0),
    "safetensors bytes": through_bytes,
}


@pytest.mark.parametrize("way", ROUND_TRIPS)
def test_a_checkpoint_comes_back_as_known_as_it_was(dry, tmp_path, way):
    weight = torch.rand(SIDE, SIDE, device="cuda")
    state = {"weight": weight, "mean": weight.mean().view(1), "steps": torch.arange(3).cuda()}
    loaded = ROUND_TRIPS[way](state, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 10_000
    assert {name: (each.shape, each.dtype, each.is_cuda, are_known(each)) for name, each in loaded.items()} == {
        "weight": ((SIDE, SIDE), torch.float32, True, False),
        "mean": ((1,), torch.float32, True, False),
        "steps": ((3,), torch.int64, True, True),
    }
    assert loaded["steps"].tolist() == [0, 1, 2]
    assert loaded["mean"].item() == state["mean"].item()


@pytest.mark.parametrize("way", ["archive", "old format", "safetensors"])
def test_only_what_is_small_is_read_from_a_real_file(adapted, tmp_path, way):
    state, path = {"a": torch.ones(300, 300), "labels": torch.arange(100_000), "z": torch.ones(3)}, tmp_path / "model"
    if way == "safetensors":
        safetensors.torch.save_file(state, path)
    else:
        torch.save(state, path, _use_new_zipfile_serialization=way == "archive")
    with adapted(virtual="cuda", dry=True):
        loaded = safetensors.torch.load_file(path) if way == "safetensors" else torch.load(path)
        assert {name for name in loaded if are_known(loaded[name])} == {"labels", "z"}
        assert (loaded["a"][0, 0].item(), loaded["labels"][-1].item(), loaded["z"].sum().item()) == (0.5, 99_999, 3)


def test_a_dry_checkpoint_never_passes_for_a_real_one(adapted, tmp_path):
    with adapted(virtual="cuda", dry=True):
        torch.save(torch.rand(300, 300), tmp_path / "model.pt")
    with pytest.raises(RuntimeError, match=r"record size|not resizable|invalid python storage"):
        torch.load(tmp_path / "model.pt")


def test_safetensors_keeps_its_metadata_slices_and_refusals(dry, tmp_path):
    weight = torch.rand(SIDE, SIDE)
    safetensors.torch.save_file({"weight": weight}, tmp_path / "model", {"format": "pt"})
    with safetensors.safe_open(tmp_path / "model", "pt") as file:
        assert file.metadata() == {"format": "pt"}
        assert file.get_slice("weight").get_shape() == [SIDE, SIDE]
        assert file.get_slice("weight")[:, :8].shape == (SIDE, 8)
    with pytest.raises(RuntimeError, match="share memory"):
        safetensors.torch.save_file({"a": weight, "b": weight}, tmp_path / "model")
    with pytest.raises(ValueError, match="non contiguous"):
        safetensors.torch.save_file({"a": weight.t()}, tmp_path / "model")


@pytest.mark.parametrize(
    "save",
    ["torch.save(weight, path)", "numpy.save(open(path, 'wb'), weight)", "torch.save(weight, 'w'); move('w', path)"],
)
def test_only_downloads_reach_a_download_cache(miscast, write, tmp_path, save):
    source = write("remote/weights.pt", "real")
    write(
        "project/train.py",
        f"""
        import numpy, torch
        from shutil import move
        path, weight = torch.hub.get_dir() + "/weights.pt", torch.rand(300, 300)
        torch.hub.download_url_to_file({source.as_uri()!r}, path, progress=False)
        {save}
        """,
    )
    outcome = miscast("run", "--dry", "train.py", cwd=tmp_path / "project", env={"TORCH_HOME": str(tmp_path / "cache")})
    assert (tmp_path / "cache/hub/weights.pt").read_text() == "real"
    assert outcome.report["outcome"] == "stopped"
    assert any("download cache" in item["message"] for item in outcome.report["unchecked"])
