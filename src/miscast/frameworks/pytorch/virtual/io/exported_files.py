"""Archives of `torch.export.save`. A virtual device is written as the CPU, with one more key that PyTorch ignores."""

from types import ModuleType
from typing import Any

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Function

_KEY = "virtual_device"


def install(patches: Patches, device_kind: str, serialize: ModuleType) -> None:
    """Both functions call themselves by name for each part, so they meet every device."""

    def write(original: Function, value: Any) -> Any:
        written = original(value)
        if isinstance(value, serialize.Device) and value.type == device_kind:
            return {"type": "cpu", "index": None, _KEY: written}
        return written

    def read(original: Function, kind: Any, written: Any) -> Any:
        if kind is serialize.Device and written.get(_KEY, {}).get("type") == device_kind:
            written = written[_KEY]
        return original(kind, written)

    patches.wrap(serialize, "_dataclass_to_dict", write)
    patches.wrap(serialize, "_dict_to_dataclass", read)
