"""The index that `save_pretrained` writes beside a model's shards."""

import json
import os
import re

from miscast.artifacts.limits import Malformed, file_size, read_exactly, reading

INDEX_NAME = re.compile(r"\.(?:safetensors|bin|pt|pth)\.index(?:\.[\w-]+)?\.json$")  # a variant is `.index.fp16.json`


def read_index(path: str) -> dict[str, set[str]]:
    """The path of each shard, with the names of the tensors that it should hold."""
    with reading(path) as file:
        try:
            index = json.loads(read_exactly(file, file_size(file), "the index"))
        except (ValueError, RecursionError):
            raise Malformed("not valid JSON") from None
        places = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(places, dict) or not places or not all(map(is_file_name, places.values())):
            raise Malformed("not an index of shards: it has no `weight_map` from tensors to files")
        shards: dict[str, set[str]] = {}
        for tensor, shard in places.items():
            # Links are not resolved: in the Hub's cache they lead to a folder of nameless blobs.
            shards.setdefault(os.path.join(os.path.dirname(path), shard), set()).add(tensor)
        return dict(sorted(shards.items()))


def is_file_name(value: object) -> bool:
    return isinstance(value, str) and value.isprintable()


def check_present(shards: list[str]) -> None:
    if missing := [os.path.basename(shard) for shard in shards if not os.path.exists(shard)]:
        more = ", ..." if len(missing) > 1 else ""
        raise Malformed(f"it lacks {len(missing):,} of its {len(shards):,} shards: {missing[0]}{more}")
