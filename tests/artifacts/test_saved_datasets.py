import json
import random
import shutil
from pathlib import Path

import pytest
from support.commands import python

from miscast.artifacts.folders import read_path
from miscast.artifacts.formats import read_stored
from miscast.artifacts.limits import UnreadableFile
from miscast.artifacts.tfdata import read_saved_dataset


@pytest.fixture(scope="session")
def saves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saves")
    outcome = python(Path(__file__).with_name("save_datasets.py"), folder, cwd=folder)
    assert outcome.status == 0, outcome.stderr
    return folder, json.loads(outcome.stdout)


@pytest.fixture
def copy(saves, tmp_path):
    return lambda name: shutil.copytree(saves[0] / name, tmp_path / name)


def shard_of(folder):
    return next(folder.glob("*/*.shard/*.snapshot"))


def test_every_save_reads_as_tensorflow_describes_it(saves):
    folder, truths = saves
    for name, truth in truths.items():
        dataset = read_saved_dataset(folder / name)
        components = [[list(tensor.path), tensor.dtype, list(tensor.shape)] for tensor in dataset.components]
        assert components == truth["components"], name
        assert (dataset.count, dataset.compression, dataset.finalized) == (truth["count"], truth["compression"], True)
        assert truth["pasted_spec_is_equal"], name
        assert truth["count_with_pasted_spec"] == truth["count"], name


@pytest.mark.parametrize("compression", [None, "GZIP", "SNAPPY"])
def test_without_a_spec_file_shapes_come_from_the_records(copy, compression):
    expected = {
        "batches": [("float32", (None, 3)), ("int64", (None, 3)), ("int32", (None,))],
        "long": [("int32", (None, 100)), ("int32", ())],  # not read to the end, so a length may yet differ
    }
    for name, components in expected.items():
        folder = copy(f"{name}-{compression}")
        (folder / "dataset_spec.pb").unlink()
        dataset = read_saved_dataset(folder)
        assert not dataset.has_structure
        assert [(tensor.dtype, tensor.shape) for tensor in dataset.components] == components


@pytest.mark.parametrize(("name", "count"), [("short", 5), ("long", None), ("spread", None)])
def test_a_snapshot_is_counted_only_when_all_of_it_was_read(saves, name, count):
    (stored,) = read_path(str(saves[0] / f"snapshot-{name}"))
    assert (stored.details["elements"], stored.details["finalized"], stored.details["snapshot"]) == (count, True, True)
    assert not any("Dataset.load" in note for note in stored.notes)


def test_an_unfinished_save_is_pointed_out(copy):
    folder = copy("batches-None")
    metadata = folder / "snapshot.metadata"
    metadata.write_bytes(metadata.read_bytes().removesuffix(b"\xc0\x3e\x01"))
    shard_of(folder).write_bytes(shard_of(folder).read_bytes()[:-9])
    stored = read_stored(str(folder))
    assert (stored.details["finalized"], stored.details["elements"]) == (False, None)
    assert "loads it as an empty dataset" in stored.notes[0]


@pytest.mark.parametrize("name", ["batches-None", "batches-GZIP", "batches-SNAPPY", "long-None", "sharded"])
@pytest.mark.parametrize("kept", [0, -9])
def test_a_truncated_shard_is_refused(copy, name, kept):
    shard = shard_of(folder := copy(name))
    shard.write_bytes(shard.read_bytes()[:kept])
    with pytest.raises(UnreadableFile, match="truncated"):
        read_saved_dataset(folder)


def test_missing_shards_are_refused(copy):
    shard_of(folder := copy("batches-None")).unlink()
    with pytest.raises(UnreadableFile, match="has no shards"):
        read_saved_dataset(folder)


def test_damage_is_read_or_refused_in_one_line(copy):
    chance, refusals = random.Random(0), 0
    for name in ("batches-None", "batches-GZIP", "batches-SNAPPY", "random-0"):
        folder = copy(name)
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            original = path.read_bytes()
            for _ in range(40):
                position = chance.randrange(len(original))
                path.write_bytes(original[:position] + chance.randbytes(chance.randrange(3)) + original[position + 1 :])
                try:
                    read_saved_dataset(folder)
                except UnreadableFile as error:
                    refusals += 1
                    assert str(error).startswith(str(folder)) and "\n" not in str(error)
            path.write_bytes(original)
    assert refusals > 100


def test_the_command_prints_the_spec_without_importing_tensorflow(saves):
    outcome = python("-X", "importtime", "-m", "miscast", "inspect", "batches-GZIP", cwd=saves[0])
    assert outcome.status == 0
    assert '"ids": tf.TensorSpec(shape=(None, 3), dtype=tf.int64),' in outcome.stdout
    assert 'compression="GZIP"' in outcome.stdout
    assert not {"tensorflow", "numpy", "torch"} & set(outcome.stderr.split())
