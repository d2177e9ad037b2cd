"""Files of `torch.save`, and so pickled tensors, that load with and without the virtual GPU.

The pickle is the one that a CPU run would write. The virtual devices are listed where PyTorch's loader does not look:
in one more record of the archive, or in the system information that starts a file of the old format.
"""

import io
import sys
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core.calls import Args, Function, Kwargs
from miscast.frameworks.pytorch.virtual.api import storages
from miscast.frameworks.pytorch.virtual.device.devices import parse

RECORD = ".virtual_devices"

_KEY, _LOCATION = 2, 3  # in the persistent id of a storage
_DEVICE_IDS = "_virtual_device_ids"  # of a `DataParallel`, which with no `device_ids` just calls its module
_UNPICKLING = ("load", "load_reduce")


def install(patches: Patches, kind: str) -> None:
    patches.wrap(torch.serialization, "_save", partial(_save, kind))
    patches.wrap(torch.serialization, "_load", partial(_load, kind))
    patches.wrap(torch.serialization, "_legacy_save", partial(_save_in_old_format, kind))
    patches.wrap(torch.serialization, "_legacy_load", partial(_load_from_old_format, kind))
    patches.wrap(torch.nn.DataParallel, "__setstate__", partial(_restore_device_ids, kind))


@dataclass
class Placement:
    """What was on a virtual device: tensors by a key, and `torch.device` objects by their order in the pickle."""

    tensors: dict[str, str] = field(default_factory=dict)
    objects: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.tensors or self.objects)

    def text(self) -> str:
        import json

        return json.dumps(vars(self))

    def read(self, kind: str, text: str | bytes) -> None:
        """What was on another kind of virtual device stays on the CPU, as it does under plain Python."""
        import json

        saved = json.loads(text)
        for part, places in vars(self).items():
            places.update({key: device for key, device in saved[part].items() if device.startswith(kind)})


class PickleModule:
    """Stands in for the `pickle_module` of one save or load."""

    def __init__(self, module: Any, **replaced: object) -> None:
        vars(self).update(replaced, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _save(kind: str, save: Function, value: Any, archive: Any, pickle: Any, *args: Any, **kwargs: Any) -> None:
    placement = Placement()
    save(value, archive, PickleModule(pickle, Pickler=_pickler(kind, pickle.Pickler, placement)), *args, **kwargs)
    if placement:
        text = placement.text()
        archive.write_record(RECORD, text, len(text))


def _load(kind: str, load: Function, archive: Any, map_location: Any, pickle: Any, *args: Any, **kwargs: Any) -> Any:
    if archive.has_record(RECORD):
        placement = Placement()
        placement.read(kind, archive.get_record(RECORD))
        pickle = PickleModule(pickle, Unpickler=_unpickler(pickle.Unpickler, placement))
    return load(archive, map_location, pickle, *args, **kwargs)


def _save_in_old_format(
    kind: str, save: Function, value: Any, file: Any, pickle: Any, *args: Any, **kwargs: Any
) -> None:
    """The system information comes before the object's pickle, so both wait until the devices are known."""
    placement, body = Placement(), io.BytesIO()
    information: dict[str, Any] = {}

    def dump(part: Any, file: Any, **options: Any) -> None:
        if isinstance(part, dict):
            information.update(part)
            return
        if information:
            pickle.dump(information | ({RECORD: placement.text()} if placement else {}), file, **options)
            file.write(body.getvalue())
            body.close()
        pickle.dump(part, file, **options)

    module = PickleModule(pickle, dump=dump, Pickler=_pickler(kind, pickle.Pickler, placement, body))
    save(value, file, module, *args, **kwargs)


def _load_from_old_format(kind: str, load: Function, file: Any, map_location: Any, pickle: Any, **kwargs: Any) -> Any:
    placement = Placement()

    def load_part(*args: Any, **kwargs: Any) -> Any:
        part = pickle.load(*args, **kwargs)
        if isinstance(part, dict) and RECORD in part:
            placement.read(kind, part[RECORD])
        return part

    module = PickleModule(pickle, load=load_part, Unpickler=_unpickler(pickle.Unpickler, placement))
    return load(file, map_location, module, **kwargs)


def _pickler(kind: str, base: Any, placement: Placement, diverted_to: io.BytesIO | None = None) -> type:
    order = count()

    class Pickler(base):  # type: ignore[misc]
        def __init__(self, file: Any, *args: Any, **kwargs: Any) -> None:
            super().__init__(file if diverted_to is None else diverted_to, *args, **kwargs)

        def __init_subclass__(cls) -> None:
            identify = cls.persistent_id

            def persistent_id(self: Any, value: Any) -> Any:
                saved = identify(self, value)
                if saved and saved[0] == "storage" and (device := storages.virtual_device_of(value)):
                    placement.tensors[saved[_KEY]] = "mps" if kind == "mps" else device
                return saved

            cls.persistent_id = persistent_id

        def reducer_override(self, value: Any) -> Any:
            if type(value) is torch.device:
                position = str(next(order))
                if value.type == kind:
                    placement.objects[position] = str(value)
                    return torch.device, ("cpu",)
            if issubclass(type(value), torch.nn.DataParallel) and value.device_ids:
                make, arguments, state, *rest = value.__reduce_ex__(2)
                if isinstance(state, dict):
                    return make, arguments, state | {"device_ids": [], _DEVICE_IDS: value.device_ids}, *rest
            return super().reducer_override(value) if hasattr(base, "reducer_override") else NotImplemented

    return Pickler


def _restore_device_ids(kind: str, set_state: Function, module: Any, state: Any) -> None:
    set_state(module, state)
    if (indices := vars(module).pop(_DEVICE_IDS, None)) and module.src_device_obj.type == kind:
        module.device_ids = indices


def _unpickler(base: Any, placement: Placement) -> type:
    class Unpickler(base):  # type: ignore[misc]
        def load(self) -> Any:
            restore = self.persistent_load  # type: ignore[has-type]

            def persistent_load(saved: Any) -> Any:
                if saved[0] == "storage" and (device := placement.tensors.get(saved[_KEY])):
                    saved = (*saved[:_LOCATION], device, *saved[_LOCATION + 1 :])
                return restore(saved)

            if placement.tensors:
                self.persistent_load = persistent_load
            if not placement.objects:
                return super().load()
            with _DeviceObjects(placement.objects):
                return super().load()

    return Unpickler


class _DeviceObjects(TorchFunctionMode):
    """The `weights_only` unpickler has no hook for the classes that it calls, but a mode sees `torch.device`."""

    def __init__(self, places: dict[str, str]) -> None:
        self._places, self._order = places, count()

    def __torch_function__(self, func: Function, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        is_unpickled = func is torch.device and sys._getframe(1).f_code.co_name in _UNPICKLING
        if is_unpickled and (device := self._places.get(str(next(self._order)))):
            return parse(device)
        return func(*args, **kwargs or {})
