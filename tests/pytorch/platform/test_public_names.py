"""Each public name of `torch.cuda`, `torch.backends` and `torch.distributed` works, or is said to be unchecked."""

import importlib
import inspect
import pkgutil
from enum import Enum

import pytest
import torch
import torch.distributed as dist

from miscast.frameworks.pytorch.virtual.gaps import Unsupported

pytestmark = pytest.mark.filterwarnings("ignore")

# They are for other hardware, change the process for good, or need more than a plain value for each argument.
LEFT_OUT = (
    "torch.backends.mps torch.backends.xeon torch.backends.python_native torch.backends.mkl torch.backends.nnpack "
    "torch.backends.miopen torch.backends.opt_einsum torch.backends.disable_global_flags torch.backends.cudnn.rnn "
    "torch.backends.cudnn.set_flags torch.backends.cuda.SDP torch.cuda.tunable.tune_gemm torch.cuda.tunable.mgpu "
    "torch.distributed.breakpoint torch.distributed.destroy_process_group torch.distributed.init_process_group"
)


def plain_values():
    def tensor():
        return torch.ones(2, device="cuda")

    tensors = ("tensor", "input", "output", "input_tensor", "output_tensor", "obj")
    lists = ("tensors", "inputs", "outputs", "tensor_list", "input_list", "input_tensor_list", "output_tensor_list")
    return {
        **{name: tensor() for name in tensors},
        **{name: [tensor()] for name in (*lists, "object_list")},
        **dict.fromkeys(("device", "peer_device", "seed", "debug_mode", "data_ptr", "stream_ptr", "range_id"), 0),
        **dict.fromkeys(("size", "duration", "iterations", "buffer_size", "fraction"), 1.0),
        **dict.fromkeys(("msg", "filename"), "name"),
        **dict.fromkeys(("global_rank", "group_rank"), 0),
        "group": dist.group.WORLD,
        "stream": torch.cuda.default_stream(),
        "new_state": torch.cuda.get_rng_state(),
        "new_states": torch.cuda.get_rng_state_all(),
    }


def public_names():
    packages = (torch.cuda, torch.backends.m)
    inner = [each.name for top in packages for each in pkgutil.walk_packages(top.__path__, f"{top.__name__}.")]
    for module in ("torch.cuda", "torch.backends", *inner, "torch.distributed"):
        if "._" not in module and not module.startswith(tuple(LEFT_OUT.split())):
            owner = importlib.import_module(module)
            for name in sorted({*dir(owner), *dir(getattr(owner, "m", None)), *vars(type(owner))}):
                if not name.startswith("_") and not f"{module}.{name}".startswith(tuple(LEFT_OUT.split())):
                    yield owner, name


def use(owner, name):
    """Whether it was called. A class of `torch.distributed`, or a storage's, is only looked up."""
    value = getattr(owner, name)
    is_class = inspect.isclass(value) and owner is not dist and not name.endswith("Storage")
    is_class = is_class and not issubclass(value, Enum)
    if not (inspect.isfunction(value) or is_class) or not value.__module__.startswith(("torch", "miscast")):
        return False
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:
        return False
    needed = [each.name for each in parameters if each.default is each.empty and "VAR" not in each.kind.name]
    values = plain_values()
    if not set(needed) <= values.keys():
        return False
    optional = {
        "src": 0,
        "dst": 0,
        "devices": [0],
        "gather_list": values["inputs"],
        "scatter_list": values["inputs"],
        "object_gather_list": [None],
        "fallback_rank": 0,
        "gather_tensor": values["output"],
        "group_size": 1,
        "split_ranks": [[0]],
    }
    extra = {each.name: optional[each.name] for each in parameters if each.name in optional}
    value(*(values[each] for each in needed), **extra)
    return True


def walk(rank, host):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=rank, world_size=1)
    called, crashes = 0, {}
    for owner, name in public_names():
        if owner is dist and name.startswith(("send", "recv", "isend", "irecv", "monitored_barrier")):
            continue  # there is no other rank, and NCCL refuses the last
        try:
            called += use(owner, name)
        except Unsupported as error:
            assert error in host.excused
        except Exception as error:
            crashes[f"{owner.__name__}.{name}"] = repr(error)[:200]
    dist.destroy_process_group()
    assert called > 200
    assert not crashes, str(crashes)


def test_each_public_name_works_or_is_unchecked(virtual_cuda):
    """In a fork, since the calls change settings and start threads."""
    torch.multiprocessing.start_processes(walk, (virtual_cuda,), start_method="fork")


def test_preferences_are_remembered(virtual_cuda):
    torch.cuda.tunable.enable()
    torch.backends.cuda.preferred_linalg_library("cusolver")
    assert torch.cuda.tunable.is_enabled()
    assert torch.backends.cuda.preferred_linalg_library().name == "Cusolver"
    assert torch.backends.cuda.preferred_blas_library("cublaslt").name == "Cublaslt"


def test_streams_and_events_have_handles(virtual_cuda):
    stream, event = torch.cuda.Stream(1), torch.cuda.Event()
    assert torch.cuda.ExternalStream(stream.cuda_stream, 1) == stream
    assert (stream._as_parameter_.value, event.cuda_event) == (stream.cuda_stream, 0)
    assert stream.record_event(event).cuda_event
