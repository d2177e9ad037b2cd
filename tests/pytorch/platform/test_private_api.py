"""The private names of PyTorch that the adapter uses or replaces. A failure here names what a new release changed."""

import ast
import pkgutil
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest
import torch

from miscast.frameworks import pytorch
from miscast.frameworks.common.patches import Patches

ADAPTER = Path(pytorch.__file__).parent
# Bindings that the Python code of PyTorch 2.13 does not name: other libraries or earlier releases call them.
UNNAMED = {
    "_cuda_attach_out_of_memory_observer",
    "_cuda_cudaCachingAllocator_set_allocator_settings",
    "_cuda_hasPrimaryContext",
    "_cuda_tunableop_write_file",
}


def private_names_in(file):
    """Whole dotted names, such as `torch._C._nn._parse_to`. A module that is only patched is not one of them."""
    nodes = list(ast.walk(ast.parse(file.read_text())))
    prefixes = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and node not in prefixes:
            yield ast.unparse(node)


@cache
def users():
    found = defaultdict(set)
    for file in ADAPTER.rglob("*.py"):
        for name in private_names_in(file):
            if re.fullmatch(r"torch(\.\w+)*\._[A-Za-z][\w.]*", name) and name != "torch._C":
                found[name].add(file.relative_to(ADAPTER).as_posix())
    return found


def exists(name):
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return False
    return True


def test_each_private_name_is_used_in_one_module():
    assert {name: files for name, files in users().items() if len(files) > 1} == {}


def test_each_private_name_exists():
    assert "torch._C.DisableTorchFunction" in users()
    assert [name for name in users() if not exists(name)] == []


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="some of the bindings are newer")
def test_pytorch_knows_each_binding_that_is_stood_in_for(adapted, monkeypatch):
    """A CPU build lacks most of them, so a new name for one would pass unnoticed. Its Python code still names them."""
    added, real_set = set(), Patches.set

    def note(patches, owner, name, value):
        if name.startswith("_") and not hasattr(owner, name) and getattr(owner, "__name__", "").startswith("torch"):
            added.add(name)
        real_set(patches, owner, name, value)

    monkeypatch.setattr(Patches, "set", note)
    for kind in ("cuda", "mps"):
        with adapted(virtual=kind):
            pass
    root = Path(torch.__file__).parent
    sources = [
        file for part in ("_C", "accelerator", "backends", "cuda", "mps") for file in (root / part).rglob("*.py*")
    ]
    known = {word for file in sources if file.suffix != ".pyc" for word in re.findall(r"\w+", file.read_text("utf-8"))}
    assert "_mps_get_name" in added or "_cuda_init" in added
    assert added - known - UNNAMED == set()
