"""What a message speaks of, when it states no two sides."""

import re

from miscast.model.findings import Kind

# Errors of other kinds, which name dtypes, devices or shapes in passing.
ANOTHER_FAULT = re.compile(
    r"out of memory|\bOOM\b|device-side assert|illegal memory access|\b(?:cuda|cublas|cudnn|nccl)(?: runtime)? error"
    r"|CU(?:BLAS|DNN)_STATUS|out of bounds|index (?:\S+ )?(?:is )?out of range|is not in \[|no module named"
    r"|not compiled with|invalid device\b|requires? grad\b|device string|driver|no cuda gpus"
    r"|could not run '|modified by an inplace|manual axes|unknown backend|concrete value|satisfy the constraint"
    r"|argument '\w+' (?:\(position \d+\) )?must be [\w ]+, not |tree structure|JAX type|abstract array",
    re.IGNORECASE,
)
# These are mostly of other kinds too, so only the operands can show a mismatch.
DOUBTFUL = re.compile(
    r"gradients? (?:is|are) not|object is not|object has no len|\w*tracer\b|should be between|size and stride"
    r"|unsupported operand type|numeric_limits|cannot assign '\S+' as |with more than one (?:value|element)",
    re.IGNORECASE,
)

_TOPICS: dict[Kind, re.Pattern[str]] = {
    "device": re.compile(r"\bdevices?\b|\b(?:CPU|cpu)\b|\bcuda:\d|CUDA (?:tensor|DeviceType)|be on (?:CUDA|GPU)"),
    "dtype": re.compile(
        r"(?i:dtype|scalar[ _]?type|data ?type|integral|\b(?:bool|boolean|complex|(?:u?int|b?float|fp|bf)\d+)\b)"
        r"|\btypes?\b|not implemented for|floating|integer|must be (?:long|float)|\b(?:long|float) tensor"
        r"|\b(?:CPU|CUDA|MPS)?(?:Long|Int|Short|Char|Byte|Half|BFloat16|Float|Double|Complex\w+)(?:Tensor|Type)?\b"
        r"|primitive descriptor"  # all that oneDNN says of mixed dtypes
    ),
    "shape": re.compile(
        r"(?i:shapes?\b|\bsizes?\b|dimension|\branks?\b)|channels|\b\d+-?D\b|\bndim\b|batch_size|broadcast"
    ),
}


def topics_of(text: str) -> tuple[Kind, ...]:
    """The likeliest first."""
    return tuple(kind for kind, words in _TOPICS.items() if words.search(text))
