"""Operators that a meta kernel cannot serve: they read values, or values decide their shapes."""

from typing import Any

import torch
from torch import Tensor

from miscast.frameworks.pytorch.core.calls import Args, Kwargs, tensors_in
from miscast.frameworks.pytorch.core.tags import TensorBase
from miscast.frameworks.pytorch.core.values import HOLLOW, KNOWN, MADE_UP, set_state, state_of
from miscast.frameworks.pytorch.dry import engine, layouts, limits, refusals, stand_ins
from miscast.frameworks.pytorch.dry.engine import Engine, Special
from miscast.frameworks.pytorch.dry.traits import traits_of

aten = torch.ops.aten


def special_for(operator: Any) -> Special | None:
    traits = traits_of(operator)
    if traits.has_outs:
        return None
    return _row_by_row if traits.name.startswith("_foreach_") else _SPECIALS.get(traits.name)


def _is_readable(tensor: Tensor, state: int = KNOWN) -> bool:
    return state_of(tensor) <= state and tensor.numel() <= limits.READ


def _is_ordinary(args: Args) -> bool:
    return all(each.is_cpu and each.layout is torch.strided and not each.is_nested for each in tensors_in(args))


def _row_by_row(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """Each tensor of a list is computed or not by itself, and rows of one shape share a plan."""
    traits, count = traits_of(operator), next(len(value) for value in args if type(value) is list)
    names = (each.name for each in operator._schema.arguments)
    is_listed = [type(value) is list or name == "scalars" for name, value in zip(names, args, strict=False)]
    if not count or any(listed and len(value) != count for listed, value in zip(is_listed, args, strict=True)):
        return operator(*args, **kwargs)
    results: list[Tensor] = []
    for row in range(count):
        parts = tuple(each[row : row + 1] if listed else each for listed, each in zip(is_listed, args, strict=True))
        results += dry.serve(operator, traits, parts, kwargs) or ()
    return None if traits.returns_nothing else results


def _read(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """A program may divide by what it reads."""
    return 0.5 if args[0].is_floating_point() and state_of(args[0]) == HOLLOW else operator(*args, **kwargs)


def _compare(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    if all(map(_is_readable, args[:2])) or not _is_ordinary(args):
        return operator(*args, **kwargs)
    traits = traits_of(operator)
    refusals.check_dtypes(operator, traits, args, kwargs)
    dry.disclosure.values_are_made_up()
    return traits.name == "allclose" or args[0].shape == args[1].shape


def _assert(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    return operator(*args, **kwargs) if _is_readable(args[0]) else None


def _validate(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """How `torch.distributions` and others check their arguments. Made-up ones pass."""
    if _is_readable(args[0]) or not _is_ordinary(args):
        return operator(*args, **kwargs)
    verdict = torch.tensor(traits_of(operator).name == "_is_all_true")
    set_state(verdict, MADE_UP)
    return verdict


def _unscale(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """Made-up gradients never overflow, or the scaler would skip the step."""
    gradients, found = args[0], args[1]
    if all(state_of(each) == KNOWN and not limits.is_large(each) for each in gradients) or not _is_ordinary(args):
        return dry.compute_anyway(operator, args, kwargs)
    for tensor in (*gradients, found):
        engine.leave_unwritten(tensor, traits_of(operator), args, kwargs)
    return None


def _resize(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    tensor, size = args[0], args[1].shape if isinstance(args[1], Tensor) else args[1]
    if not _is_ordinary(args) or min(size, default=0) < 0:
        return operator(*args, **kwargs)
    layout, storage = layouts.dense(size, tensor.dtype), TensorBase.untyped_storage(tensor)
    if layout.nbytes <= storage.nbytes() or (storage.resizable() and layout.size <= limits.of(tensor.dtype)):
        return operator(*args, **kwargs)
    engine.resize(tensor, layout)
    return tensor


def _nonzero(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    mask = args[0]
    if not _is_ordinary(args):
        return dry.compute_anyway(operator, args, kwargs)
    if _is_readable(mask, MADE_UP):
        found = dry.compute_anyway(operator, args, kwargs)
    else:
        dry.disclosure.values_are_made_up()
        first = torch.arange(min(stand_ins.SELECTED, mask.numel()))
        found = first.new_empty(len(first), mask.dim())
        for dim, stride in enumerate(layouts.dense(mask.shape, mask.dtype).strides):
            found[:, dim] = first // max(stride, 1) % max(mask.shape[dim], 1)
        set_state(found, MADE_UP)
    if state_of(found) != KNOWN:
        dry.disclosure.shape_is_made_up(len(found))
    return found


def _index(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """A mask is turned into positions, after which the result's shape is known."""
    source, indices = args
    if not any(index is not None and index.dtype in refusals.MASKS for index in indices):
        return dry.serve(operator, traits_of(operator), args, kwargs)
    is_small = not limits.is_large(source) and not any(map(state_of, tensors_in(args)))
    if is_small or not _is_ordinary(args):
        return dry.compute_anyway(operator, args, kwargs)
    positions: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in refusals.MASKS:
            positions.append(index)
        elif index.dim() and index.shape == source.shape[len(positions) : len(positions) + index.dim()]:
            positions += _nonzero(dry, aten.nonzero.default, (index,), {}).unbind(1)
        else:
            return dry.compute_anyway(operator, args, kwargs)
    return dry.serve(operator, traits_of(operator), (source, positions), kwargs)


def _masked_select(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    source, mask = args
    try:
        source, mask = aten.broadcast_tensors.default([source, mask])
    except RuntimeError:
        mask = None
    if mask is None or mask.dtype is not torch.bool or not mask.dim():
        return dry.compute_anyway(operator, args, kwargs)
    return _index(dry, aten.index.Tensor, (source, [mask]), {})


def _counted(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """`unique` and its like: the values of the first operand decide how long the results are."""
    source, name = args[0], traits_of(operator).name
    if name == "repeat_interleave" and kwargs.get("output_size") is not None and state_of(source) != KNOWN:
        return dry.serve(operator, traits_of(operator), args, kwargs)
    if source.numel() > limits.WITHOUT_A_SHAPE_RULE:
        dry.disclosure.refuse(f"`{name.strip('_2')}` of so large a tensor")
    result = dry.compute_anyway(operator, args, kwargs)
    length = len(tensors_in((result,))[0])
    is_fixed = name == "bincount" and len(args) > 2 and length == args[2]
    if state_of(source) != KNOWN and not is_fixed:
        dry.disclosure.shape_is_made_up(length)
    return result


def _isnan(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """Made-up values count as finite."""
    result = dry.serve(operator, traits_of(operator), args, kwargs)
    if state_of(result) == MADE_UP and _is_ordinary(args):
        result.zero_()
    elif state_of(result) == HOLLOW and result.numel() <= limits.FILLED:
        set_state(result, MADE_UP)
    return result


def _multiply(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """The product of a sparse matrix and a dense one is shaped like that of two dense ones."""
    traits, left, right = traits_of(operator), *tensors_in(args)[-2:]
    if (left.layout is torch.strided) == (right.layout is torch.strided) or not (left.is_cpu and right.is_cpu):
        return dry.serve(operator, traits, args, kwargs)
    sparse, dense = (right, left) if left.layout is torch.strided else (left, right)
    is_small = state_of(dense) != HOLLOW and not limits.is_large(dense)
    if is_small or any(each.layout is not torch.strided for each in args[:1] if traits.name != "mm"):
        return dry.compute_anyway(operator, args, kwargs)
    hollow = stand_ins.blank(layouts.dense((), sparse.dtype), HOLLOW).expand(sparse.shape)
    operator = aten.mm.default if traits.name == "mm" else aten.addmm.default
    return dry.serve(operator, traits_of(operator), tuple(hollow if each is sparse else each for each in args), kwargs)


def _pack(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """The lengths alone decide the sizes, so those stay known although the data is not."""
    if state_of(args[1]) == KNOWN and _is_ordinary(args):
        return dry.look_inside(operator, args, kwargs)
    packed = dry.compute_anyway(operator, args, kwargs)
    dry.disclosure.shape_is_made_up(len(packed[0]))
    return packed


def _may_nest(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """Whether `TransformerEncoder` drops the padding. It would go on with nested tensors, which have to be computed."""
    return not limits.is_large(args[0]) and not any(map(state_of, args)) and operator(*args, **kwargs)


def _ctc(dry: Engine, operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """Only the overloads that take the lengths as lists have meta kernels, and the gradient has none."""
    name = traits_of(operator).name
    if name == "_ctc_loss":
        listed = tuple(each.tolist() if isinstance(each, Tensor) else each for each in args[2:])
        return dry.serve(aten._ctc_loss.default, traits_of(aten._ctc_loss.default), (*args[:2], *listed), kwargs)
    scores = args[1]
    if not _is_ordinary(args) or not (limits.is_large(scores) or any(map(state_of, tensors_in(args)))):
        return operator(*args, **kwargs)
    return stand_ins.make(layouts.dense(scores.shape, scores.dtype), name, args, kwargs)


_SPECIALS: dict[str, Special] = {
    "_local_scalar_dense": _read,
    **dict.fromkeys(("equal", "allclose"), _compare),
    **dict.fromkeys(("_assert_async", "_linalg_check_errors"), _assert),
    **dict.fromkeys(("_is_all_true", "_is_any_true"), _validate),
    "_amp_foreach_non_finite_check_and_unscale_": _unscale,
    **dict.fromkeys(("resize_", "resize_as_"), _resize),
    **dict.fromkeys(("mm", "addmm", "_sparse_addmm"), _multiply),
    "_pack_padded_sequence": _pack,
    "_nested_tensor_from_mask_left_aligned": _may_nest,
    **dict.fromkeys(("_ctc_loss", "_ctc_loss_backward"), _ctc),
    "nonzero": _nonzero,
    "index": _index,
    "masked_select": _masked_select,
    **dict.fromkeys(("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"), _counted),
    **dict.fromkeys(("bincount", "repeat_interleave"), _counted),
    **dict.fromkeys(("isnan", "isinf", "isposinf", "isneginf"), _isnan),
}
