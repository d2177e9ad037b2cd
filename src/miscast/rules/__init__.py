"""Judges evidence. Rules never see a live tensor."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from miscast.model import facts
from miscast.model.evidence import Evidence
from miscast.model.verdicts import Verdict

# A rule is imported when its symptom first appears.
_JUDGES = {
    facts.DeviceFault: "device_mismatch.judge",
    facts.DtypeFault: "dtype_mismatch.judge",
    facts.ShapeFault: "shape_mismatch.judge",
    facts.GpuToNumpy: "gpu_to_numpy.judge",
    facts.NotATensor: "not_a_tensor.judge",
    facts.ObjectArray: "object_array.judge",
    facts.CudaAfterFork: "cuda_after_fork.judge",
    facts.LegacyConstructor: "legacy_constructor.judge",
    facts.GeneratorDevice: "generator_device.judge",
    facts.ReplicaDevice: "replica_device.judge",
    facts.PinnedGpuTensor: "pinned_gpu_tensor.judge",
    facts.NonLeaf: "non_leaf_parameter.judge",
    facts.AutocastUnsafe: "autocast_unsafe.judge",
    facts.MissingDevice: "missing_device.judge",
    facts.NoFloat64: "unsupported_dtype.judge_no_float64",
    facts.ScalarOverflow: "scalar_overflow.judge",
    facts.WrongDeclaration: "spec_mismatch.judge",
    facts.WrongArgument: "spec_mismatch.judge_argument",
    facts.VariableDevice: "variable_device.judge",
    facts.Coerced: "coerced_values.judge",
    facts.MisreadKeys: "misread_keys.judge",
    facts.UnfinishedSave: "unfinished_save.judge",
    facts.Discarded: "discarded_conversion.judge",
    facts.Untrained: "untrained_parameter.judge",
    facts.Truncated: "truncated_fraction.judge",
    facts.Merged: "rounded_integer.judge",
    facts.RoundedEarlier: "rounded_integer.judge",
    facts.Narrowed: "narrowed_values.judge",
    facts.LateCast: "late_cast.judge",
    facts.Wrapped: "integer_wraparound.judge",
    facts.InvertedBytes: "inverted_byte_mask.judge",
    facts.Float64OnGpu: "float64_on_gpu.judge",
    facts.RepeatedCopy: "repeated_copy.judge",
    facts.GpuUnused: "gpu_unused.judge",
}


def judge(evidence: Evidence) -> Verdict | None:
    """None when the evidence shows no fault that a rule knows."""
    module, function = _JUDGES[type(evidence.facts)].split(".")
    rule: Callable[[Evidence, facts.Facts], Verdict | None] = getattr(import_module(f"{__name__}.{module}"), function)
    verdict = rule(evidence, evidence.facts)
    if verdict is not None and verdict.repair is not None and (refusal := _why_not_again(evidence)):
        return replace(verdict, repair=None, refusal=refusal)
    return verdict


def _why_not_again(evidence: Evidence) -> str | None:
    if any(operand.device == "meta" for operand in evidence.operands):
        # Libraries try a layer there to learn its shapes, and have another way if that fails.
        return "a tensor on the meta device has no values"
    return evidence.no_retry
