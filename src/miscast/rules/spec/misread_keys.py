"""misread-keys: an `element_spec` has other keys than were saved, so features are read under the wrong names."""

import ast
from collections.abc import Iterator

from miscast.model.contracts import Contract
from miscast.model.evidence import Evidence
from miscast.model.facts import MisreadKeys
from miscast.model.findings import Fix, Grade, Note
from miscast.model.stored import KeyPath, path_text
from miscast.model.verdicts import Verdict
from miscast.rules.edits import declarations
from miscast.rules.rule import Rule
from miscast.rules.shared import components
from miscast.source import rewrites
from miscast.source.files import Code, code_at

RULE = Rule("misread-keys", "spec", "warning")


@RULE.judges
def judge(evidence: Evidence, facts: MisreadKeys) -> Verdict | None:
    contract = facts.contract
    declared, stored = [each.path for each in contract.components], contract.stored_paths
    spec = declarations.written_out(contract, evidence.stack)
    if len(declared) == len(stored):
        moved = [(ours, theirs) for ours, theirs in zip(declared, stored, strict=True) if ours != theirs]
        ours, theirs = next(pair for pair in moved if pair[0] in stored)
        message = (
            f"`element_spec` gives {components.name_of(ours)} the data that was saved as {components.name_of(theirs)}"
        )
        why = "`load` ignores the names, and hands out what was saved in the sorted order of the keys"
    else:
        missing = [path for path in stored if path and path not in declared] if len(declared) < len(stored) else []
        counted = f"declares {len(declared)} components where {len(stored)} were saved"
        message = f"`element_spec` {f'leaves out {components.listed(missing)}' if missing else counted}"
        message += ", which scrambles the elements"
        why = "a save does not mark where an element ends, so `load` deals its tensors out among the declared keys"
    saved = [Note(f"the saved components are {', '.join(map(path_text, stored))}")] if all(stored) else []
    finding = RULE.draft(
        evidence,
        message,
        severity="error" if facts.fails else None,
        origin=spec.span if spec else None,
        notes=[Note(why, spec.span if spec else None), *saved],
        advice="declare every saved key under its own name, and rename or drop features with `map`",
        fixes=[*_renaming(spec, declared, stored), *without_spec(contract)],
    )
    return Verdict(finding)


def without_spec(contract: Contract) -> Iterator[Fix]:
    """A save records its own spec, unless it is from an old release."""
    call, given = code_at(contract.call), declarations.whole(contract)
    if contract.source == "saved dataset" and call and given and contract.stored_paths and all(contract.stored_paths):
        assert isinstance(call.node, ast.Call)
        if given.node not in call.node.args[:-1]:
            keeps_its_keys = all(each.path in contract.stored_paths for each in contract.components)
            yield Fix(
                "load it with the spec that was saved",
                rewrites.remove_argument(call, given),
                Grade.KEEPS if keeps_its_keys else Grade.UNSAFE,
            )


def _renaming(spec: Code | None, declared: list[KeyPath], stored: tuple[KeyPath, ...]) -> Iterator[Fix]:
    """One key has another name than in the save. The program looks it up by that name too."""
    ours, theirs = set(declared) - set(stored), set(stored) - set(declared)
    if spec is None or len(ours) != 1 or len(theirs) != 1:
        return
    old, new = ours.pop()[-1], theirs.pop()[-1]
    uses = [code for code in spec.file.walk() if isinstance(code.node, ast.Constant) and code.node.value == old]
    if isinstance(old, str) and isinstance(new, str) and new.isidentifier():
        keys = [code for code in uses if isinstance(code.parent_node, (ast.Dict, ast.Subscript))]
        edits = tuple(edit for key in keys for edit in rewrites.replace_with(key, key.text.replace(old, new)))
        yield Fix(f'call it "{new}", as it was saved', edits, Grade.KEEPS)
