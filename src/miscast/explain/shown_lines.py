"""Lines that a traceback points at although the fault is not in them."""

import re

_STRING = re.compile(r"""(["']).*?\1|#.*""")
# A keyword argument that does no work, and so cannot raise.
_PLAIN_ARGUMENT = re.compile(r"\w+ ?= ?(?:-?[\w.]*|[\d.]+e-\d+|[\[(][\w.\s,]*[])]),?")
_STARTERS = (
    (
        r"\.(?:backward|gradient)\(|\bautograd\.grad\(",
        "it only computes gradients, and the fault came in earlier, most often as the target of the loss",
    ),
    (
        r"(?:\bopt\w*|optim\w*|scaler)\.step\(|\.apply_gradients\(",
        "it only updates the parameters, which were probably moved or cast after the optimizer got its state",
    ),
    (
        r"\.(?:fit|train|evaluate|predict)(?:_generator|_on_batch)?\(|trainer\.(?:test|validate)\(|sess\w*\.run\(",
        "it only starts a library's loop, and the fault is in the data, the model or the loss that the loop was given",
    ),
    (
        r"^for .* in (?:enumerate\(|tqdm\()*[\w.]+(?:\.take\(\w+\))?(?:,[^()]*)?\)*:$|\bnext\((?:iter\(\w+|\w+)\)",
        "it only asks for the next element, and the fault is where the data is read, mapped or batched",
    ),
)


def why_not_the_cause(source: str, *, may_be_deferred: bool) -> str | None:
    """`may_be_deferred` is false for a fault that the call itself commits, such as handing a GPU tensor to NumPy."""
    code = _STRING.sub("", source).strip()
    if source and _is_fragment(code):
        return (
            "it is only one line of a call that spans several, and stands for the whole call; "
            "look at the data and the model that the call uses"
        )
    return next((reason for pattern, reason in _STARTERS if may_be_deferred and re.search(pattern, code)), None)


def _is_fragment(code: str) -> bool:
    closes_more = sum(map(code.count, ")]}")) > sum(map(code.count, "([{"))
    # A line that calls something may be the very one that failed.
    return bool(_PLAIN_ARGUMENT.fullmatch(code)) or (closes_more and not re.search(r"[\w\])]\(|[@*/+]", code))
