"""Holds that `explain`, given only a fault's message, names the rule that `run` does."""

import re
from io import BytesIO

from miscast.explain.inferred import infer
from miscast.messages.logs import read_log

# Wordings of which only the operands, or the program, can tell the rule.
NEEDS_THE_PROGRAM = (
    # Python's own words, which say nothing of tensors:
    "object is not callable",
    "unsupported operand type",
    # The refused operand is a mask or an index, and the message does not say so:
    "bitwise_and_cpu",
    "and does not accept dtype",
    "repeat_interleave_cpu",
    "must be a 1-D int32 Tensor",
    # The shape is a declared one, and the message does not say so:
    "is incompatible with the layer",
    "Input to reshape",
    # Only the start of what TensorFlow would say, since the fault is found before it raises:
    "Invalid data types; op elements",
    "TensorArray dtype is",
    # The report leaves out the quoted text, which holds the wording:
    "(KeyError(<class",
)


def check_explain_agrees(finding):
    text = finding["framework_message"]
    is_fragment = text is None or re.fullmatch(r"type \w+", text)
    if not is_fragment and not any(words in text for words in NEEDS_THE_PROGRAM):
        errors = read_log(BytesIO(f"RuntimeError: {text}".encode())).mismatches
        assert [infer(error).rule for error in errors][:1] == [finding["rule"]], text
