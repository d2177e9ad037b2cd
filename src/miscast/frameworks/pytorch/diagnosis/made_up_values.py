"""What a program does with the made-up values of a dry run. To show one is harmless, and to go by one is unchecked."""

import ast
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.common import active, guard
from miscast.frameworks.common.patches import Patches
from miscast.frameworks.pytorch.core import tags, values
from miscast.frameworks.pytorch.core.calls import Args, Function, Handler, Kwargs, argument, tensors_in
from miscast.frameworks.pytorch.dry import limits
from miscast.frameworks.pytorch.dry.disclosure import Disclosure
from miscast.model import made_up
from miscast.source import decisions
from miscast.source.files import Code, SourceFile, code_at, source_file
from miscast.source.frames import traceback_frames
from miscast.source.index import Index
from miscast.source.ownership import IS_USER_FILE
from miscast.source.positions import span_of, stack_of
from miscast.source.sites import Site, here, here_with_callers, site_at

BRANCH = "this condition depends on values that were not computed, so the other way may be the one that is taken"
_BRANCH_INSIDE = "a condition inside `{}` depends on values that were not computed, so it may go the other way"
_FAILURE = "the program failed on values that a dry run had made up, which is no sign of a fault"
_FAILURE_AFTER_A_READ = _FAILURE + ". To see whether its {} is real, pass --no-dry or a larger --max-batches"

_DECIDING = frozenset({"__bool__", "is_nonzero", "equal", "allclose", "__contains__"})
_READING = _DECIDING | {"item", "tolist", "numpy", "__array__", "__int__", "__float__", "__index__"}
_PLUMBING = ("miscast.", "torch.overrides", "torch._tensor", "torch.utils._device")
_OF_AN_OPERANDS_VALUES = re.compile(
    r"out of (range|bounds)|Class values|found invalid values|negative|>= 0|elements of"
)
_ABOUT_VALUES = (AssertionError, ArithmeticError, ValueError, LookupError)


class MadeUpValues:
    def __init__(self, told: Disclosure) -> None:
        self._told = told
        self._seen: set[object] = set()
        self._indexes: dict[frozenset[SourceFile], Index] = {}
        self._tests: set[Code] = set()
        self._statements: set[Code] = set()  # that compute with a made-up number
        self._library_functions: set[CodeType] = set()  # that branch on one
        self._conversions: set[Code] = set()  # calls that make a tensor of one

    def install(self, patches: Patches) -> None:
        patches.wrap(torch, "from_numpy", lambda convert, array: self._note_conversion(convert(array)))

    def watching(self, name: str, handler: Handler) -> Handler:
        def read(func: Function, args: Args, kwargs: Kwargs) -> Any:
            result = handler(func, args, kwargs)
            if not guard.state.busy and any(_is_unknown(name, each) for each in tensors_in(args[:2])):
                with guard.investigating(), tags.unseen():
                    self._note_read(name, args[0].dtype)
            return result

        def size(func: Function, args: Args, kwargs: Kwargs) -> Any:
            for tensor in _sizes_among(name, args, kwargs):
                if not values.are_known(tensor) and not guard.state.busy:
                    with tags.unseen():
                        largest = int(tensor.max()) if tensor.numel() else 0
                    self._told.shape_is_made_up(largest + (name == "one_hot"))
            return handler(func, args, kwargs)

        if name in decisions.MAKING_TENSORS:
            return lambda func, args, kwargs: self._note_conversion(handler(func, args, kwargs))
        if name in _READING:
            return read
        return size if name in decisions.TAKING_SIZES or name in ("__getitem__", "one_hot") else handler

    def excuse_call_if_ours(self, error: Exception, args: Args, kwargs: Kwargs) -> bool:
        """Whether a call failed on a size that was made up."""
        if not self._told.made_up_sizes:
            return False
        with guard.investigating(), tags.unseen():
            from miscast.frameworks.pytorch.diagnosis.symptoms import symptom_of
            from miscast.model.facts import ShapeFault

            operands = [each for each in tensors_in((*args, *kwargs.values())) if not each.is_nested]
            sizes = {size for each in operands if not values.are_known(each) for size in each.shape}
            if sizes & self._told.made_up_sizes and symptom_of(error) in (None, ShapeFault):
                active.host.excuse(error, _FAILURE)
                return True
        return False

    def excuse_if_ours(self, error: BaseException, operands: list[Tensor]) -> bool:
        """For an uncaught error of no kind that is diagnosed, which may have come of a made-up value."""
        with guard.investigating():
            frames = traceback_frames(error.__traceback__)
            is_ours = bool(frames) and frames[0].frame.f_code in self._library_functions and frames[0].is_at_a_check
            if failed := next((each.code.statement for each in frames if each.is_users and each.code), None):
                is_ours |= isinstance(error, _ABOUT_VALUES) and failed in self._statements
                is_ours |= any(decisions.may_follow_from(test, failed, error) for test in self._tests)
            is_ours |= bool(_OF_AN_OPERANDS_VALUES.search(str(error))) and not all(map(values.are_known, operands))
            if is_ours:
                active.host.excuse(error, _FAILURE_AFTER_A_READ.format(type(error).__name__))
            return is_ours
        return False

    def _note_conversion(self, result: Any) -> Any:
        """A made-up number is no more real for having been a float or an array on the way."""
        if self._conversions and isinstance(result, Tensor) and (site := here()):
            with guard.investigating():
                if _code_of(site) in self._conversions:
                    values.set_state(result, max(values.MADE_UP, values.state_of(result)))
        return result

    def _note_read(self, name: str, dtype: torch.dtype) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and _module_of(frame).startswith(("numpy", *_PLUMBING)):
            if _module_of(frame) == "torch._tensor_str":
                return
            frame = frame.f_back
        site = here_with_callers()
        if frame is None or (key := (site, frame.f_code, frame.f_lasti)) in self._seen:
            return
        self._seen.add(key)
        is_direct = IS_USER_FILE[frame.f_code.co_filename]
        if site is not None and (is_direct or name == "__array__"):  # else a library's result may not come of it
            self._follow(site, name, dtype)
        elif name in _DECIDING or dtype is torch.bool:
            self._library_functions.add(frame.f_code)
            package = _module_of(frame).partition(".")[0]
            if package != "torch" and not _looks_for_nan(frame):
                active.host.unchecked(_BRANCH_INSIDE.format(package))

    def _follow(self, site: Site, name: str, dtype: torch.dtype) -> None:
        if (code := _code_of(site)) is None:
            return
        if name == "__bool__" and not isinstance(code.node, ast.Call):  # Python itself asked
            self._note_test(decisions.test_at(code))
            return
        files = frozenset(source_file(span.file) for span in stack_of(site))
        if files not in self._indexes:
            self._indexes[files] = Index(files)
        uses = decisions.uses_of(code, self._indexes[files], is_whole_number=not dtype.is_floating_point)
        self._statements |= uses.statements | ({code.statement} if name in ("__array__", "__index__") else set())
        self._conversions |= uses.conversions
        for test in uses.tests:
            self._note_test(test)
        for size in uses.sizes:
            active.host.unchecked_at(made_up.SHAPE, size.span)

    def _note_test(self, test: Code) -> None:
        self._tests.add(test)
        active.host.unchecked_at(BRANCH, test.span)


@lru_cache(maxsize=4096)
def _code_of(site: Site) -> Code | None:
    return code_at(span_of(site))


def _is_unknown(name: str, tensor: Tensor) -> bool:
    return not values.are_known(tensor) or (name in ("equal", "allclose") and not limits.can_be_read(tensor))


def _sizes_among(name: str, args: Args, kwargs: Kwargs) -> Iterator[Tensor]:
    """The tensors that a call takes for numbers of elements."""
    if name == "one_hot":
        yield from tensors_in(args[:1]) if argument(args, kwargs, 1, "num_classes") in (None, -1) else ()
    elif name == "__getitem__":
        for part in args[1] if type(args[1]) is tuple else args[1:]:
            if type(part) is slice:
                yield from tensors_in((part.start, part.stop))
    else:
        sizes = args[name in vars(tags.TensorBase) :]  # a method's first argument is no size
        sizes = sizes[:1] if name.endswith("full") else sizes
        yield from (each for each in tensors_in(sizes) if not each.is_floating_point())


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _looks_for_nan(frame: FrameType) -> bool:
    """That NaN was not looked for is said once, of the whole run."""
    code = _code_of(site_at(frame.f_code, frame.f_lasti, None))
    return code is not None and bool(re.search("isnan|isinf|isfinite", decisions.test_at(code).text))
