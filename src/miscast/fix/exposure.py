"""The code that a candidate edit concerns, and that no comparison of runs could vouch for.

An edit before the point of use changes the value for its other readers, and any edit is applied to the other values
that may come by. A run shows only the branches that it took, and only on its own data.
"""

import ast
import re
from collections.abc import Iterator, Sequence

from miscast.fix import moved_models, switches
from miscast.fix.edited_program import EditedProgram
from miscast.fix.proof import Step, faults_of
from miscast.fix.trials import Trial
from miscast.model import dtypes
from miscast.model.findings import Grade
from miscast.model.methods import CONVERSIONS, DTYPE_OF_METHOD
from miscast.source import downstream, upstream
from miscast.source.definitions import ELEMENT
from miscast.source.downstream import Read
from miscast.source.files import Code, code_at
from miscast.source.flow import Hop
from miscast.source.syntax import arguments, callee_name, imported_name, keyword, number_in, receiver, statements_after

_LOSS = re.compile(r"loss|entropy")
_FOLLOWS_A_DTYPE = re.compile(r'dtype(?! ?=|")|type_as')
_FOLLOWED_DEVICE = re.compile(r"(\w+)[\w.\[\]]*(?:\.parameters\(\)\))?\.(?:device|sharding)\b")


class Exposure:
    def __init__(self, trials: Sequence[Trial], step: Step) -> None:
        """`trials` go from the unpatched program to the latest."""
        self._step, self._fault, self._program = step, step.fault, EditedProgram(trials[-1], step)
        self._index, self._calls = self._program.index, self._program.calls
        self._sources = upstream.Sources(self._index)
        self._follows_a_dtype = any(_FOLLOWS_A_DTYPE.search(edit.text) for edit in step.fix.edits)
        self._repaired_lines = _repaired_lines(trials, step)
        # A cast that is meant to change the results is meant for every reader.
        is_judged = step.fault.kind == "device" or (step.fault.kind == "dtype" and not step.fix.grade.changes_results)
        is_judged = is_judged and step.fix.grade not in (Grade.UNSAFE, Grade.TRAINS)
        at_risk = list(self._at_risk()) if is_judged else []
        choices: dict[Code, bool] = {}
        if is_judged and self._calls and self._names_the_target:
            choices = switches.of(step.fault, self._program)
            # Another caller that does not move its data has a fault of its own, and is no worse off.
            choices |= dict.fromkeys(self._other_partners(), step.fault.kind == "dtype")
            choices = dict.fromkeys(self._other_users_of_a_global(), False) | choices
        self.count = len({*at_risk, *choices})
        if at_risk and self._changes_only_failing_runs():
            failed = self._calls[0]
            at_risk = [code for code in at_risk if code.function == failed.function and code.span < failed.span]
        at_risk += [code for code, would_break in choices.items() if would_break]
        # In the original files: code that the edit may break, and that no run has tried.
        self.unreached = sorted({self._program.original(code) for code in at_risk if not self._program.has_run(code)})

    @property
    def _names_the_target(self) -> bool:
        """Whether the edit says which precision or device, where it could have followed another operand's."""
        fix, wanted = self._step.fix, self._fault.wanted or "cpu"
        if self._fault.kind == "dtype":
            return dtypes.is_float(wanted) and not self._follows_a_dtype
        failed = code_at(self._fault.location)
        operands = {each.text for each in failed.walk() if isinstance(each.node, ast.Name)} if failed else set()
        followed = {name for edit in fix.edits for name in _FOLLOWED_DEVICE.findall(edit.text)}
        return wanted not in ("cpu", "tensor") and not fix.moves_a_model and operands.isdisjoint(followed)

    def _changes_only_failing_runs(self) -> bool:
        """Whether a tensor is made on the device of the operand that it is then sure to meet.

        In any run where that is another device than before, the call failed, and no later code saw the tensor.
        """
        changed, failed = self._program.changed(), next(iter(self._calls), None)
        if failed is None or failed.function is None or self._fault.kind != "device":
            return False
        followed = [keyword(each, "device") for each in changed]
        operands = {f"{each.text}.device" for each in arguments(failed)}
        return all(each and each.text in operands and _always_leads_to(each, failed) for each in followed)

    @property
    def _makes_room_for_fractions(self) -> bool:
        return dtypes.is_integer(self._fault.got or "") and dtypes.is_float(self._fault.wanted or "")

    def _at_risk(self) -> Iterator[Code]:
        for changed in self._program.changed():
            if self._step.fix.moves_a_model and callee_name(changed.node) in ("to", "cuda"):
                yield from moved_models.needing_the_cpu(changed, self._program)
                continue
            if self._fault.severity != "error" or not self._replaces_the_failed_call(changed):
                yield from self._other_readers(changed)
                yield from self._lost_writes(changed)
            yield from self._other_values(changed)
            yield from self._truncating_writes(changed)
            yield from self._unseen_fractions(changed)

    def _replaces_the_failed_call(self, changed: Code) -> bool:
        """Then what follows gets the result that it was written for."""
        return self._fault.location is not None and self._program.original(changed).covers(self._fault.location)

    def _other_readers(self, changed: Code) -> Iterator[Code]:
        """A move keeps the values, so it is enough that a reader ran. A cast may spoil other data than this run's."""
        keeps_values = self._fault.kind == "device" or (self._fault.got, self._fault.wanted) == ("int32", "int64")
        for read in downstream.reads(changed, self._index, self._is_like_the_failed_call):
            is_seen = keeps_values and not read.is_unknown and self._program.has_run(read.value)
            is_in_a_dataset = self._fault.kind == "device" and downstream.gathers_samples(read)
            if not is_seen and (is_in_a_dataset or not read.only_rearranges):
                yield read.value

    def _is_like_the_failed_call(self, read: Read) -> bool:
        """Whether the reader is indifferent to the edit, or wants it as much as the call that failed."""
        if self._fault.kind == "device" and downstream.leaves_its_device(read):
            return True
        if self._fault.wanted in ("int64", "bool") and dtypes.is_float(self._fault.got or "") and _is_an_index(read):
            return True
        if self._makes_room_for_fractions and read.writes and not read.is_unknown:
            return True
        if self._index.functions_run_by(read.by):
            return False  # what the function does with it decides
        span = self._program.original(read.by)
        is_repaired = not read.only_rearranges and (span.file, span.line) in self._repaired_lines
        return is_repaired or any(read.by == call or self._calls_the_same(read, call) for call in self._calls)

    def _calls_the_same(self, read: Read, failed: Code) -> bool:
        """Whether the value goes to the same model or loss, as a validation loop gives it."""
        if not (isinstance(read.by.node, ast.Call) and isinstance(failed.node, ast.Call)):
            return False
        callee, other = read.by.at(read.by.node.func), failed.at(failed.node.func)
        if imported_name(other):
            return imported_name(callee) == imported_name(other) and bool(_LOSS.search(other.text))
        if callee_name(read.by.node) != callee_name(failed.node) and receiver(read.by):
            return False
        if not (makers := self._makers_of(callee)) or not makers <= self._makers_of(other):
            return False
        conversions = (code for code in self._index.walk() if callee_name(code.node) in CONVERSIONS)
        unseen = (receiver(code) for code in conversions if not self._program.has_run(code))
        return not any(model and model.text in (callee.text, other.text) for model in unseen)

    def _makers_of(self, model: Code) -> set[Code]:
        def is_call(hop: Hop) -> bool:
            return isinstance(hop.code.node, ast.Call)

        return {hop.code for hop in self._sources.back_from(model, stop=is_call) if is_call(hop)}

    def _lost_writes(self, changed: Code) -> Iterator[Code]:
        """A conversion copies, so a later write to one side is lost on the other. At the use the copy is brief."""
        source = receiver(changed) if callee_name(changed.node) in CONVERSIONS else None
        if source is None or any(call.contains(changed) for call in self._calls[:1]):
            return
        for shared in upstream.sharing_with(source, self._index):
            reads = downstream.reads_of_memory(shared, self._index)
            yield from (read.value for read in reads if read.writes and not read.precedes(changed))

    def _truncating_writes(self, changed: Code) -> Iterator[Code]:
        """The integers that a cast starts from stay integers, and cut off the fractions that are written into them."""
        source = receiver(changed) if callee_name(changed.node) in CONVERSIONS else None
        for shared in upstream.sharing_with(source, self._index) if source and self._makes_room_for_fractions else ():
            yield from (
                read.value for read in downstream.reads_of_memory(shared, self._index) if _may_write_a_fraction(read)
            )

    def _unseen_fractions(self, changed: Code) -> Iterator[Code]:
        """A test of the dtype shields other integers from a cast, and no other floats."""
        is_truncated = dtypes.is_float(self._fault.got or "") and dtypes.is_integer(self._fault.wanted or "")
        given = changed.at(changed.node.orelse) if is_truncated and isinstance(changed.node, ast.IfExp) else None
        for hop in self._sources.back_from(given, stop=lambda hop: _settles_its_dtype(hop.code)) if given else ():
            if _may_have_a_fraction(hop.code) and not self._program.has_run(hop.code):
                yield hop.code

    def _other_values(self, changed: Code) -> Iterator[Code]:
        """Those that the conversion would be applied to, though they may be right as they are."""
        node = changed.node
        given = changed.at(node.operand) if isinstance(node, ast.UnaryOp) else receiver(changed)
        if given is not None and callee_name(node) in CONVERSIONS and upstream.may_be_no_tensor(given, self._index):
            yield changed
        given = None if isinstance(node, ast.IfExp) else given or next(iter(arguments(changed)), None)
        if given is None or self._fault.kind == "device" or self._follows_a_dtype or self._feeds_one_layer(changed):
            return
        for hop in self._sources.back_from(given, stop=lambda hop: _settles_its_dtype(hop.code)):
            is_one_of_several = hop.path[:1] == (ELEMENT,) and _holds_unlike_things(hop.code)
            is_seen = (
                isinstance(hop.code.node, ast.Constant) or changed.contains(hop.code) or self._program.has_run(hop.code)
            )
            if is_one_of_several or not is_seen:
                yield hop.code

    def _feeds_one_layer(self, changed: Code) -> bool:
        """A layer takes floats in its own precision only, so no other input was right as it was."""
        call = changed.parent
        if call is None or call not in self._calls[:1] or arguments(call)[:1] != [changed]:
            return False
        layer = call.at(getattr(call.node, "func", call.node))
        return (
            dtypes.is_float(self._fault.wanted or "") and not imported_name(layer) and len(self._makers_of(layer)) == 1
        )

    def _other_partners(self) -> Iterator[Code]:
        """A dtype or device that is written out suits this run's other operands. Another caller may bring its own."""
        changed, failed = self._program.changed(), self._calls[0]
        is_shared = any(each.function == failed.function for each in changed)
        if not is_shared or any(isinstance(each.node, ast.IfExp) or self._feeds_one_layer(each) for each in changed):
            return
        for operand in (failed.at(each) for each in ast.iter_child_nodes(failed.node) if isinstance(each, ast.expr)):
            hops = self._sources.back_from(operand, stop=lambda hop: isinstance(hop.code.node, ast.Call))
            given = (hop.code for hop in hops if isinstance(hop.code.parent_node, ast.Call | ast.keyword))
            yield from (code for code in given if not self._program.has_run(code))

    def _other_users_of_a_global(self) -> Iterator[Code]:
        """A function takes the edited global to all its callers, and to those that it is handed to, as by `map`."""
        function, edited = self._calls[0].function, {each.statement for each in self._program.changed()}
        names = (code for code in function.walk() if isinstance(code.node, ast.Name)) if function else ()
        stores = (store for name in names for store in self._index.stores_for(name))
        if function and any(store.function is None and store.statement in edited for store in stores):
            yield from (code for code in self._index.mentions_of(function) if not self._program.has_run(code))


def _repaired_lines(trials: Sequence[Trial], step: Step) -> set[tuple[str, int]]:
    """Of the other calls that the reference had to repair. One finding may stand for several."""
    faults = [fault for trial in trials for fault in faults_of(trial)]
    lines = {(series.file, series.line) for series, _ in trials[-1].results.digests if series.channel == "call"}
    lines |= {(fault.location.file, fault.location.line) for fault in faults if fault.repaired and fault.location}
    unlike = (fault.location for fault in faults if fault.wanted != step.fault.wanted)
    return lines - {(span.file, span.line) for span in (step.fault.location, *unlike) if span}


def _always_leads_to(code: Code, later: Code) -> bool:
    """Whether the later statement is in a block around the code, with nothing else between the two."""
    around = next((each for each in code.ancestors() if each.parent == later.statement.parent), None)
    if around is None or not isinstance(around.node, ast.stmt) or statements_after(around)[:1] != [later.statement]:
        return False
    leaves = any(isinstance(each.node, ast.Return | ast.Break | ast.Continue) for each in around.walk())
    return not leaves and getattr(later.statement.node, "value", None) is later.node


def _may_write_a_fraction(read: Read) -> bool:
    written = arguments(read.by)[-1].node if arguments(read.by) else getattr(read.by.statement.node, "value", None)
    return read.writes and not read.is_unknown and not isinstance(getattr(written, "value", None), int)


def _may_have_a_fraction(code: Code) -> bool:
    return bool((number_in(code.node) or 0) % 1) or isinstance(getattr(code.node, "op", None), ast.Div)


def _is_an_index(read: Read) -> bool:
    is_subscript = getattr(read.by.node, "slice", None) is read.value.node
    return is_subscript or (callee_name(read.by.node) == "one_hot" and arguments(read.by)[:1] == [read.value])


def _settles_its_dtype(code: Code) -> bool:
    declared = keyword(code, "dtype")
    is_flags = isinstance(code.node, ast.Compare)
    return is_flags or callee_name(code.node) in DTYPE_OF_METHOD or bool(declared and imported_name(declared))


def _holds_unlike_things(code: Code) -> bool:
    """Whether a collection that is written out has computed elements, of which a run may have taken only some."""
    parts = code.node.values if isinstance(code.node, ast.Dict) else getattr(code.node, "elts", ())
    return sum(not isinstance(part, ast.Constant | ast.UnaryOp | ast.List) for part in parts) > 1
