"""A checkpoint from `torch.distributed.checkpoint`: a `.metadata` file, and shards that hold nameless pieces."""

import os

from miscast.artifacts.checkpoints import Contents, size_of
from miscast.artifacts.indexes import check_present, is_file_name
from miscast.artifacts.limits import Foreign, Malformed, check_length, file_size, reading
from miscast.artifacts.pickles import Global, Instance, fields_of, read_pickle
from miscast.model.stored import StoredTensor

SHARD_SUFFIX = ".distcp"


def is_metadata(path: str) -> bool:
    """Ranks that save without collectives each write their own, such as `__3.metadata`."""
    name = os.path.basename(path)
    return name == ".metadata" or (name.startswith("__") and name.endswith(".metadata"))


def metadata_of(shard: str) -> str | None:
    """The file that describes this one, if it is a shard and has one."""
    folder, name = os.path.split(shard)
    if not name.endswith(SHARD_SUFFIX):
        return None
    candidates = (os.path.join(folder, f"{rank}.metadata") for rank in ("", name.rpartition("_")[0]))
    return next(filter(os.path.isfile, candidates), None)


def read_distributed(metadata: str, shard: str | None = None) -> Contents:
    """The whole checkpoint, or the tensors that have a piece in the shard of this name."""
    folder = os.path.dirname(metadata)
    with reading(metadata) as file:
        is_pickle = file.read(1) == b"\x80"
        file.seek(0)
        fields = fields_of(read_pickle(file)) if is_pickle else {}
        if "state_dict_metadata" not in fields:
            raise Foreign("not the metadata of a PyTorch distributed checkpoint")
        values = fields_of(fields["state_dict_metadata"])
        ends, names = _pieces(fields.get("storage_data"))
        notes = []
        if shard is not None:
            notes.append(
                "this is one shard: these are the whole shapes of the tensors that have a piece in it, "
                "and `miscast inspect` on its folder shows the whole checkpoint"
            )
            values = {name: value for name, value in values.items() if name in names.get(shard, ())}
        else:
            check_present([os.path.join(folder, name) for name in ends])
        tensors = [tensor for name, value in values.items() if (tensor := _tensor(name, value))]
    for name in ends if shard is None else [shard]:
        with reading(os.path.join(folder, name)) as file:
            if name not in ends:
                raise Foreign("a shard that the `.metadata` beside it does not name, perhaps from an earlier save")
            check_length(file_size(file), ends[name])
    if others := len(values) - len(tensors):
        notes.append(f"any tensors inside the values that were saved as objects ({others:,}) are not counted")
    return Contents(tensors, tuple(notes), not others)


def _pieces(storage: object) -> tuple[dict[str, int], dict[str, set[str]]]:
    """For each shard, where its last piece ends and which values it has pieces of."""
    ends: dict[str, int] = {}
    names: dict[str, set[str]] = {}
    for index, place in storage.entries if isinstance(storage, Instance) else ():
        match fields_of(index), fields_of(place):
            case {"fqn": str(name)}, {"relative_path": str(shard), "offset": int(start), "length": int(length)} if (
                is_file_name(shard)
            ):
                ends[shard] = max(ends.get(shard, 0), start + length)
                names.setdefault(shard, set()).add(name)
    return ends, names


def _tensor(name: str, value: object) -> StoredTensor | None:
    fields = fields_of(value)
    if "size" not in fields:
        return None
    properties = fields.get("properties")
    match properties, fields_of(properties):
        case (Instance(state=(Global(_, dtype), *_)), _) | (_, {"dtype": Global(_, dtype)}):
            return StoredTensor((name,), dtype, size_of(fields["size"]))
    raise Malformed("it describes its tensors in a way that `inspect` does not know")
