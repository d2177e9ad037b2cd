"""The layer beneath the function mode and autograd, which sees ATen operators. It is on only when it is needed."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from miscast.frameworks.pytorch.core.calls import Args, Function, Kwargs
from miscast.frameworks.pytorch.core.tags import PLAIN_TYPES

Keys: Any = torch._C.DispatchKey


class Stage(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """One use of the layer. Stages nest: an operator that the inner one calls goes on to the next."""

    _refusal: RuntimeError | None = None

    def operate(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        """Stands in for each operator that is reached with plain tensors."""
        raise NotImplementedError

    def call(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        """Make one call with this stage on."""
        try:
            with self:
                return func(*args, **kwargs)
        except RuntimeError as error:
            if self._refusal is None or self._refusal is error:
                raise
            raise self._refusal from None  # TorchScript passes a Python error on without its message
        finally:
            self._refusal = None  # its traceback leads back here, and the cycle would keep the program's frames alive

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call imports dynamo, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        if not PLAIN_TYPES.issuperset(types):  # a subclass goes first, and its own operators come back here
            return NotImplemented
        try:
            return self.operate(func, args, kwargs or {})
        except RuntimeError as error:
            self._refusal = self._refusal or error
            raise
