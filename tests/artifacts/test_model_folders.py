import json
import os
import shutil

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from miscast.artifacts.folders import read_path
from miscast.artifacts.limits import ForeignFile, UnreadableFile

pytestmark = pytest.mark.filterwarnings("ignore")

STATE = {"a.weight": torch.ones(2, 3), "a.bias": torch.ones(2), "b.weight": torch.ones(4).half()}
EXPECTED = {(name,): (str(value.dtype)[6:], value.shape) for name, value in STATE.items()}


def listing(stored):
    assert len({tensor.path for tensor in stored.tensors}) == len(stored.tensors)
    return {tensor.path: (tensor.dtype, tensor.shape) for tensor in stored.tensors}


def save_sharded(folder, suffix="safetensors", index="index"):
    folder.mkdir(parents=True)
    places = {name: f"model-0000{1 + name.startswith('b')}-of-00002.{suffix}" for name in STATE}
    for shard in set(places.values()):
        part = {name: STATE[name] for name in STATE if places[name] == shard}
        (torch.save if suffix == "bin" else save_file)(part, folder / shard)
    (folder / "config.json").write_text("{}")
    (folder / f"model.{suffix}.{index}.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder / f"model.{suffix}.{index}.json"


@pytest.mark.parametrize(("suffix", "index"), [("safetensors", "index"), ("bin", "index"), ("bin", "index.fp16")])
def test_shards_are_one_model(tmp_path, suffix, index):
    index = save_sharded(tmp_path / "model", suffix, index)
    for path in (index, index.parent):
        (stored,) = read_path(str(path))
        assert (listing(stored), stored.details) == (EXPECTED, {"shards": 2})
        assert stored.notes == ("mixed float dtypes: 2 float32, 1 float16",)


def test_one_shard_says_that_there_are_more(tmp_path):
    save_sharded(tmp_path / "model")
    (stored,) = read_path(str(tmp_path / "model/model-00001-of-00002.safetensors"))
    assert len(stored.tensors) == 2 and "one of 2 shards" in stored.notes[0]


def test_a_missing_shard_is_named(tmp_path):
    save_sharded(tmp_path / "model")
    (tmp_path / "model/model-00002-of-00002.safetensors").unlink()
    (error,) = read_path(str(tmp_path / "model"))
    assert str(error).endswith("it lacks 1 of its 2 shards: model-00002-of-00002.safetensors")


def test_the_shards_are_believed_over_a_stale_index(tmp_path):
    index = save_sharded(tmp_path / "model")
    index.write_text(index.read_text().replace("a.bias", "a.gone"))
    (stored,) = read_path(str(index))
    assert listing(stored) == EXPECTED
    assert "has no tensor for 1 of the names" in stored.notes[0] and "does not name 1" in stored.notes[1]


@pytest.mark.parametrize(
    "text", ["", "[]", '{"weight_map": {}}', '{"weight_map": {"a": 1}}', '{"weight_map":{"a":"\\u0000"}}']
)
def test_a_bad_index_is_refused(tmp_path, text):
    (tmp_path / "model.safetensors.index.json").write_text(text)
    (error,) = read_path(str(tmp_path))
    assert type(error) is UnreadableFile and "index.json: not " in str(error)


def test_a_hub_snapshot_of_links_with_a_folder_for_each_part(tmp_path):
    snapshot, blobs = tmp_path / "snapshots/abc", tmp_path / "blobs"
    save_sharded(snapshot / "unet")
    (snapshot / "vae").mkdir()
    save_file(STATE, snapshot / "vae/diffusion_pytorch_model.safetensors")
    blobs.mkdir()
    for number, path in enumerate(list(snapshot.glob("*/*"))):
        path.rename(blobs / str(number))
        path.symlink_to(f"../../../blobs/{number}")
    (snapshot / "loop").symlink_to(snapshot)
    for path in (snapshot, tmp_path):
        assert list(map(listing, read_path(str(path)))) == [EXPECTED, EXPECTED]


def test_each_file_of_a_training_checkpoint_is_counted_apart(tmp_path, bare_miscast):
    (folder := tmp_path / "step-5").mkdir()
    save_file({"w": torch.ones(2)}, folder / "model.safetensors")
    torch.save({"lr": 0.1}, folder / "training_args.bin")
    (folder / "._model.safetensors").write_bytes(b"\x00\x05\x16\x07")
    (folder / "tf_model.h5").write_bytes(b"\x89HDF\r\n")
    outcome = bare_miscast("inspect", "step-5")
    assert (outcome.status, outcome.stderr) == (0, "")
    assert outcome.stdout.splitlines() == [
        "step-5/model.safetensors: safetensors file, 1 tensor",
        "`-- w  float32[2]",
        "",
        "step-5/training_args.bin: PyTorch checkpoint, 0 tensors",
        "",
        "not read: step-5/tf_model.h5: an HDF5 file, which `inspect` does not read",
    ]


def test_only_a_file_that_may_be_of_another_format_is_passed_over(tmp_path):
    (tmp_path / "a_tokens.bin").write_bytes(b"\x80\x01" * 50)
    (tmp_path / "b.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "pytorch_model.bin").write_bytes(bytes(100))
    assert list(map(type, read_path(str(tmp_path)))) == [ForeignFile, UnreadableFile, UnreadableFile]
    assert list(map(type, read_path(str(tmp_path / "a_tokens.bin")))) == [UnreadableFile]


def test_a_folder_with_nothing_saved_is_an_error(tmp_path, bare_miscast):
    (tmp_path / "empty").mkdir()
    outcome = bare_miscast("inspect", "empty")
    assert outcome.status == 2 and "empty: it holds no PyTorch" in outcome.stderr


@pytest.mark.parametrize(
    ("target", "source"),
    [("config.json", "model"), ("model-00001-of-00002.safetensors", "model/model.safetensors.index.json")],
)
def test_a_report_never_overwrites_a_part_of_the_input(tmp_path, bare_miscast, target, source):
    save_sharded(tmp_path / "model")
    before = (tmp_path / "model" / target).read_bytes()
    assert bare_miscast("inspect", "--report", f"model/{target}", source).status == 2
    assert (tmp_path / "model" / target).read_bytes() == before


def test_a_distributed_checkpoint_and_its_shards(tmp_path):
    dcp.save(STATE, storage_writer=dcp.FileSystemWriter(tmp_path, thread_count=2))
    (stored,) = read_path(str(tmp_path))
    assert (stored.format, listing(stored), stored.is_complete) == ("distributed", EXPECTED, True)
    shards = [next(read_path(str(path))) for path in tmp_path.glob("*.distcp")]
    assert sorted(len(shard.tensors) for shard in shards) == [1, 2]
    assert listing(shards[0]) | listing(shards[1]) == EXPECTED


def test_objects_in_a_distributed_checkpoint_may_hide_tensors(tmp_path):
    dcp.save({**STATE, "pair": (torch.ones(1), 2)}, checkpoint_id=tmp_path)
    (stored,) = read_path(str(tmp_path))
    assert (listing(stored), stored.is_complete) == (EXPECTED, False)


def test_a_distributed_shard_that_is_alone_or_cut_is_refused(tmp_path):
    dcp.save(STATE, checkpoint_id=tmp_path / "saved")
    shard = tmp_path / "saved/__0_0.distcp"
    (error,) = read_path(str(shutil.copy(shard, tmp_path / "shard")))
    assert "read only beside its `.metadata`" in str(error)
    os.truncate(shard, shard.stat().st_size - 1)
    (error,) = read_path(str(tmp_path / "saved"))
    assert "__0_0.distcp: truncated" in str(error)
