"""usage: mem_tracker.py SCRIPT [ARGS...]. Prints the peak that PyTorch's MemTracker sees under FakeTensorMode.

Without a GPU, fake CUDA tensors cannot run `backward`, so the script runs with "cpu" in place of "cuda".
"""

import json
import sys
from pathlib import Path

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from torch.nn.modules.module import register_module_forward_pre_hook

del sys.argv[0]
source = Path(sys.argv[0]).read_text().replace('"cuda"', '"cpu"')
tracker, script = MemTracker(), {"__name__": "__main__"}


def allow_another_pass(module: torch.nn.Module, *_: object) -> None:
    """MemTracker refuses a second pass through the model while it has the statistics of the first."""
    if module is script.get("model"):
        tracker.reset_mod_stats()


def convert_in_place(module: torch.nn.Module, convert, recurse: bool = True) -> torch.nn.Module:
    """`Module.to` cannot swap fake parameters."""
    for tensor in (*module.parameters(), *module.buffers()):
        if (converted := convert(tensor.detach())).dtype != tensor.dtype:
            tensor.data = converted
    return module


torch.nn.Module._apply = convert_in_place
register_module_forward_pre_hook(allow_another_pass)
with FakeTensorMode(allow_non_fake_inputs=True), tracker:
    exec(compile(source, sys.argv[0], "exec"), script)
print(json.dumps({"allocated": tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]}))
