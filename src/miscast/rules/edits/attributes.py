"""What the rest of a program does with a module's plain attribute, whether or not the run got there."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property

from miscast.model import dtypes
from miscast.model.evidence import Evidence
from miscast.model.methods import CONVERSIONS
from miscast.rules.edits import callers
from miscast.rules.shared import spelling
from miscast.source import definitions, downstream
from miscast.source.definitions import ELEMENT, Binding
from miscast.source.downstream import Read
from miscast.source.files import Code
from miscast.source.flow import Hop, Tracer
from miscast.source.index import are_kin
from miscast.source.syntax import arguments, called_import, callee_name, dotted_name, receiver, words_in
from miscast.source.upstream import Sources

FROZEN = re.compile(r"teacher|frozen|fixed|target|pretrained|^(eval|requires_grad_)$|(^|_)(ema|ref|reference)(_|$)")
_TRAINING = ("backward", "fit", "step", "Trainer")
_GATHERING = ("chain", "from_iterable", "filter", "sum")
_LACKING = {
    "ModuleList": {"index", "count", "remove", "clear", "copy", "reverse", "sort"},
    "ParameterList": {"index", "count", "remove", "clear", "copy", "reverse", "sort", "insert", "pop"},
    "ModuleDict": {"get", "setdefault", "copy", "popitem"},
    "ParameterDict": set(),
}
_POP_TAKES = {"ModuleList": 1, "ModuleDict": 1, "ParameterDict": 1}
_REFILLING = ("append", "extend", "insert", "update", "setdefault", "pop", "popitem", "remove", "clear")
_UPDATING = re.compile(r"(_foreach_)?(copy|lerp|mul|add|sub|addcmul|set)_|load_state_dict")
_CLIPPING = ("clamp", "clip", "renorm", "normalize")
_GIVING_PARTS = re.compile(r".*(parameters|modules|children)|state_dict|reversed")
_SETTING_UP = re.compile(r"init|reset")
_GIVING_TENSORS = CONVERSIONS | {"detach", "clone", "contiguous", "view", "unsqueeze", "new_zeros", "new_ones"}
_STATISTICS = ("mean", "std", "var", "median", "amin", "amax", "min", "max", "quantile")
_BLANK = ("zeros", "ones", "empty", "Tensor", "FloatTensor")
_DRAWING = re.compile(r"rand(n|int|perm)?(_like)?|(normal|uniform|bernoulli|orthogonal)_?|multinomial")
_NAMES_OF_WEIGHTS = {"weight", "bias", "w", "learnable", "learned", "trainable", "codebook", "prototypes"}
_MAX_DEPTH = 6


class Attribute:
    def __init__(self, evidence: Evidence, name: str, binding: Binding) -> None:
        self._evidence, self._name, self._binding = evidence, name, binding
        self._index = callers.index_around(evidence, binding.target)

    def outgrows(self, container: str) -> bool:
        """Whether the program treats the list or dict in a way that the container from `torch.nn` does not allow."""
        is_replaced = any(callee_name(value.node) != container for value in self._other_values())
        return is_replaced or any(_needs_a_builtin(use, container) for use in self._uses)

    def last_filled(self) -> Code | None:
        """The statement of the constructor after which the collection never changes."""
        function = self._binding.target.function
        changes = [self._binding.target, *filter(_changes_the_collection, self._uses)]
        if function is None or any(change.function != function for change in changes):
            return None
        last = max(changes, key=lambda change: change.span)
        block = self._binding.target.statement.parent
        return next((code for code in last.ancestors() if code.parent == block), None)

    def is_updated_by_hand(self) -> bool:
        """Whether the program writes the weights itself, as it does to a moving average of other layers."""
        return any(map(_updates_weights, self._reads_of_its_parts))

    def is_kept_apart(self) -> bool:
        """Whether the source shows that the layers are not to be trained with their owner."""
        value = self._binding.value
        is_hidden = len(getattr(value.node, "elts", ())) == 1  # the usual way to keep a module from its owner
        hops = list(Sources(self._index).back_from(value, (ELEMENT,)))
        names = (dotted_name(hop.code.node) or callee_name(hop.code.node) or "" for hop in hops)
        if is_hidden or any(map(FROZEN.search, (self._name, *names))) or self.is_updated_by_hand():
            return True
        handed = (hop.code for hop in hops if hop.binding is not None)
        return (
            not self._trains
            or self.gets_no_gradient()
            or any(map(self._reaches_an_optimizer, (self._binding.target, *handed)))
        )

    def gets_no_gradient(self) -> bool:
        """Whether the layers are only ever used under `no_grad`."""
        uses = [use for use in self._uses if not _is_set_up(use)]
        guards = (
            [getattr(each.node, "items", getattr(each.node, "decorator_list", [])) for each in use.ancestors()]
            for use in uses
        )
        return bool(uses) and all(
            any("no_grad" in ast.unparse(guard) for each in around for guard in each) for around in guards
        )

    def misses_eval(self) -> bool:
        """Whether the program puts a model into evaluation mode, and leaves out these layers."""
        own = {read.by for read in downstream.reads(self._binding.target, self._index, _leaves_the_layers)}
        calls = {code for code in self._program if callee_name(code.node) == "eval" and receiver(code)}
        return bool(calls) and not any(callee_name(call.node) in ("eval", "train") for call in own)

    def belongs_in_checkpoints(self) -> bool:
        """Whether the program saves its model's state, and a model that is built anew would have other values here."""
        if not any(callee_name(code.node) == "state_dict" for code in self._program):
            return False
        return any(map(self._builds_up, self._writes)) or (self._is_drawn and not self._writes)

    def awaits_training(self) -> bool:
        """Whether it is set up as weights are, and nothing gives it other values, in a program that trains."""
        if self._writes or self._is_written_through_another_name or not self._trains or FROZEN.search(self._name):
            return False
        is_blank = any(callee_name(code.node) in _BLANK for code in self._makers) and len(self._makers) == 1
        calls = [read.by for read in self._reads_of_its_memory]
        if any(".init." in called_import(call) for call in calls):
            return True
        is_named = not _NAMES_OF_WEIGHTS.isdisjoint(words_in(ast.Name(self._name)))
        is_of_floats = not any(callee_name(code.node) in ("randint", "randperm") for code in self._makers)
        if self._is_drawn:  # a fixed projection is drawn too, and is multiplied with
            return is_of_floats and (is_named or any(map(_joins, calls)))
        is_zero = is_blank and callee_name(self._makers[0].node) == "zeros"  # a product with ones is a sum
        return is_blank and any(_joins(call) or _scales(call) or (is_zero and _multiplies(call)) for call in calls)

    def follows_a_parameter(self) -> bool:
        """Whether it is a view of a layer's weights, or computed from them with a gradient, and no snapshot."""

        def leaves_them(hop: Hop) -> bool:
            name, code = callee_name(hop.code.node), hop.code
            is_a_view = name is None or downstream.may_share(code) or name in ("chunk", "split", "narrow", "diagonal")
            is_detached = any(getattr(each, "attr", None) in ("detach", "data") for each in ast.walk(code.node))
            return not is_a_view or (isinstance(code.node, ast.BinOp) and is_detached) or _is_a_weight(code)

        hops = Sources(self._index).back_from(self._binding.value, stop=leaves_them)
        return any(_is_a_weight(hop.code) for hop in hops if not _is_a_size(hop))

    def is_listed_by_hand(self) -> bool:
        """Whether the program gathers the weights itself, for an optimizer or a penalty, and they could count twice."""
        if any(callee_name(code.node) == "children" and not code.enclosing(ast.For) for code in self._program):
            return True  # a model is taken apart by position
        calls = (read.by for read in self._reads_of_its_parts)
        own = set(filter(_lists_weights, calls))
        others = (code for code in self._program if _lists_weights(code) and code not in own)
        is_listed_again = not all(map(self._reaches_an_optimizer, others))
        return bool(own) and (is_listed_again or self._reaches_an_optimizer(self._binding.target))

    def minds_its_buffers(self) -> bool:
        """Whether the program lists a model's buffers, or casts them all with `type`, which spares no integers."""
        if any(callee_name(code.node) == "type" and self._is_a_model(receiver(code)) for code in self._program):
            return True
        return any(
            "buffers" in (callee_name(code.node) or getattr(code.node, "arg", "") or "") for code in self._program
        )

    def may_hold_no_tensor(self) -> bool:
        return not all(map(self._is_a_tensor, self._other_values()))

    def may_hold_no_parameter(self) -> bool:
        return any(callee_name(value.node) != "Parameter" for value in self._other_values())

    def may_be_cast_down(self) -> bool:
        """Whether a model is cast to a lower precision somewhere. That rounds its buffers, and no plain attribute."""
        return any(_lowers_precision(code) and self._is_a_model(receiver(code)) for code in self._program)

    def _builds_up(self, write: Code) -> bool:
        """Whether the write is to last. A cache or a recurrent state is replaced as the model is called."""
        statement = write.statement.node
        tests = (each.node.test for each in write.ancestors() if isinstance(each.node, ast.If))
        if any(dotted_name(node) == "self.training" for test in tests for node in ast.walk(test)):
            return True
        if not isinstance(statement, ast.Assign) or not isinstance(write.parent_node, ast.Assign | ast.Tuple):
            return True  # in place, so that it keeps its shape
        value = write.at(statement.value)
        reads = [use for use in self._uses if value.contains(use)]
        is_blended = any(isinstance(use.parent_node, ast.BinOp) for use in reads) or callee_name(value.node) == "lerp"
        is_computed = any(callee_name(hop.code.node) in _STATISTICS for hop in Tracer().back_from(value))
        return is_blended or is_computed

    @cached_property
    def _writes(self) -> list[Code]:
        return [use for use in self._uses if not _is_set_up(use) and _is_written(use)]

    @cached_property
    def _reads_of_its_memory(self) -> list[Read]:
        return downstream.reads_of_memory(self._binding.target, self._index)

    @property
    def _is_written_through_another_name(self) -> bool:
        return any(read.writes and not _initializes(read.by) for read in self._reads_of_its_memory)

    @cached_property
    def _makers(self) -> list[Code]:
        """The calls that its first value comes from."""
        hops = Sources(self._index).back_from(self._binding.value, stop=lambda hop: _makes_values(hop.code))
        return [hop.code for hop in hops if isinstance(hop.code.node, ast.Call) and not _only_converts(hop.code)]

    @property
    def _is_drawn(self) -> bool:
        calls = [*self._makers, *(read.by for read in self._reads_of_its_memory if _initializes(read.by))]
        return any(_DRAWING.fullmatch(callee_name(call.node) or "") for call in calls if _is_set_up(call))

    @property
    def _trains(self) -> bool:
        return any(callee_name(code.node) in _TRAINING for code in self._program)

    def _reaches_an_optimizer(self, layers: Code) -> bool:
        def leaves_them(read: Read) -> bool:
            is_gathered = isinstance(read.by.node, ast.BinOp | ast.AugAssign) or callee_name(read.by.node) in _GATHERING
            return not (_gives_a_part(read) or is_gathered or _is_an_optimizer(read.by))

        return any(_is_an_optimizer(read.by) for read in downstream.reads(layers, self._index, leaves_them))

    @cached_property
    def _program(self) -> list[Code]:
        return list(self._index.walk())

    @cached_property
    def _reads_of_its_parts(self) -> list[Read]:
        """After they are set up. The output of a layer is no part of the layer."""

        def leaves_them(read: Read) -> bool:
            return not (_gives_a_part(read) or _updates_weights(read))

        reads = downstream.reads(self._binding.target, self._index, leaves_them)
        return [read for read in reads if not _is_set_up(read.value)]

    @cached_property
    def _uses(self) -> list[Code]:
        owner = self._binding.target.enclosing(ast.ClassDef)
        named = (
            code for code in self._program if isinstance(code.node, ast.Attribute) and code.node.attr == self._name
        )
        return [
            code
            for code in named
            if dotted_name(code.node) != f"self.{self._name}" or are_kin(owner, code.enclosing(ast.ClassDef))
        ]

    def _other_values(self) -> Iterator[Code]:
        """What else is assigned to the attribute. A module accepts None for anything."""
        for use in self._uses:
            statement = use.statement.node
            is_assigned = isinstance(getattr(use.node, "ctx", None), ast.Store) and use != self._binding.target
            if not is_assigned or not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
                continue
            is_earlier = use.function == self._binding.target.function and use.span < self._binding.target.span
            value = use.at(statement.value)
            if not (is_earlier or value.text == "None" or definitions.are_alternatives(use, self._binding.target)):
                yield value

    def _is_a_tensor(self, code: Code, depth: int = 0) -> bool:
        node = code.node
        is_converted = receiver(code) is not None and callee_name(node) in _GIVING_TENSORS
        if code in self._uses or called_import(code).startswith("torch.") or is_converted:
            return True
        if isinstance(node, ast.BinOp):
            return any(self._is_a_tensor(code.at(side), depth) for side in (node.left, node.right))
        if isinstance(node, ast.Subscript):
            return self._is_a_tensor(code.at(node.value), depth)
        bound = definitions.binding_of(node.id, code) if isinstance(node, ast.Name) else None
        return isinstance(bound, Binding) and depth < _MAX_DEPTH and self._is_a_tensor(bound.value, depth + 1)

    def _is_a_model(self, code: Code | None) -> bool:
        def is_made(hop: Hop) -> bool:
            return callee_name(hop.code.node) not in (None, *CONVERSIONS, "eval", "train")

        models = {each.name for scope in self._evidence.scopes for each in scope.variables if each.kind == "model"}
        for hop in Sources(self._index).back_from(code, stop=is_made) if code else ():
            called = callee_name(hop.code.node) or ""
            is_built = called == "from_pretrained" or (called[:1].isupper() and not called.endswith("Tensor"))
            if is_built or (hop.code.text in {"self", *models} and not isinstance(hop.code.parent_node, ast.Attribute)):
                return True
        return code is not None and code.text in {"self", *models}


def _gives_a_part(read: Read) -> bool:
    return read.only_rearranges or bool(_GIVING_PARTS.fullmatch(callee_name(read.by.node) or ""))


def _leaves_the_layers(read: Read) -> bool:
    return not _gives_a_part(read) and callee_name(read.by.node) not in ("eval", "train")


def _is_written(use: Code) -> bool:
    method = getattr(use.parent_node, "attr", "")
    if method == "data" and use.parent is not None:
        return _is_written(use.parent)
    return _changes_the_collection(use) or method.endswith("_")


def _initializes(call: Code) -> bool:
    return ".init." in called_import(call) or (
        _is_set_up(call) and bool(_DRAWING.fullmatch(callee_name(call.node) or ""))
    )


def _makes_values(code: Code) -> bool:
    name = callee_name(code.node) or ""
    return name in _BLANK or bool(called_import(code) and _DRAWING.fullmatch(name))


def _only_converts(call: Code) -> bool:
    return callee_name(call.node) in _GIVING_TENSORS


def _joins(operation: Code) -> bool:
    """As a bias, a table of positions and a class token join the data."""
    is_added = isinstance(getattr(operation.node, "op", None), ast.Add)
    return is_added or callee_name(operation.node) in ("cat", "concat", "add")


def _scales(operation: Code) -> bool:
    return isinstance(getattr(operation.node, "op", None), ast.Mult)


def _multiplies(operation: Code) -> bool:
    is_a_product = isinstance(getattr(operation.node, "op", None), ast.MatMult)
    return is_a_product or callee_name(operation.node) in ("linear", "matmul", "mm", "bmm", "einsum")


def _is_a_weight(code: Code) -> bool:
    node = code.node
    is_of_a_layer = (
        isinstance(node, ast.Attribute) and node.attr in ("weight", "bias") and dotted_name(node.value) != "self"
    )
    return is_of_a_layer or callee_name(node) == "Parameter"


def _is_a_size(hop: Hop) -> bool:
    return any(
        getattr(later.code.node, "attr", None) in (*downstream.SIZES, "dtype", "device") for later in hop.route()
    )


def _lists_weights(call: Code) -> bool:
    is_paired = callee_name(call.parent_node or call.node) == "zip"
    return callee_name(call.node) in ("parameters", "named_parameters") and not is_paired


def _is_an_optimizer(call: Code) -> bool:
    return "optim" in called_import(call) or callee_name(call.node) == "add_param_group"


def _needs_a_builtin(use: Code, container: str) -> bool:
    parent = use.parent_node
    if isinstance(parent, ast.Attribute):
        given = getattr(use.file.parents.get(parent), "args", ())
        return parent.attr in _LACKING[container] or (parent.attr == "pop" and len(given) != _POP_TAKES[container])
    if isinstance(parent, ast.BinOp):
        return not (container == "ModuleList" and isinstance(parent.op, ast.Add) and parent.left is use.node)
    if isinstance(parent, ast.Compare):
        return isinstance(parent.ops[0], ast.Eq | ast.NotEq)
    return parent is not None and callee_name(parent) == "isinstance"


def _changes_the_collection(use: Code) -> bool:
    item = use.parent_node if isinstance(use.parent_node, ast.Subscript) else use.node
    is_stored = not isinstance(getattr(item, "ctx", None), ast.Load)
    return is_stored or getattr(use.parent_node, "attr", None) in _REFILLING


def _updates_weights(read: Read) -> bool:
    node, name = read.by.node, callee_name(read.by.node)
    if name is not None:
        return bool(_UPDATING.fullmatch(name)) and read.value == next(
            iter(filter(None, [receiver(read.by), *arguments(read.by)])), None
        )
    is_refilled = isinstance(node, ast.Subscript) or isinstance(getattr(node, "value", None), ast.List)
    is_clipped = callee_name(getattr(read.by.statement.node, "value", None) or node) in _CLIPPING
    return read.writes and not is_refilled and not is_clipped


def _is_set_up(code: Code) -> bool:
    return bool(_SETTING_UP.search(getattr(code.function and code.function.node, "name", "")))


def _lowers_precision(code: Code) -> bool:
    declared = spelling.declaration_in(code) if callee_name(code.node) in CONVERSIONS else None
    if declared is not None:
        return declared.dtype is None or declared.dtype in dtypes.HALF
    return callee_name(code.node) == "to" and len(arguments(code)) > 1
