"""Finds the data loader that a failing loop draws from."""

from miscast.model.evidence import Evidence
from miscast.source.files import Code, code_at
from miscast.source.flow import Tracer
from miscast.source.syntax import callee_name


def loader_behind(evidence: Evidence) -> Code | None:
    start = code_at(evidence.location)
    hops = Tracer(evidence.stack).back_from(start) if start else ()
    return next((hop.code for hop in hops if callee_name(hop.code.node) in ("DataLoader", "random_split")), None)
