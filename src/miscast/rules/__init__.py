"""Judges evidence. Rules never see a live tensor."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from miscast.model.evidence import Evidence, Symptom
from miscast.model.verdicts import Verdict

# A rule is imported when its symptom first appears.
_JUDGES = {
    Symptom.DEVICE: "device_mismatch.judge",
    Symptom.DTYPE: "dtype_mismatch.judge",
    Symptom.SHAPE: "shape_mismatch.judge",
    Symptom.GPU_TO_NUMPY: "gpu_to_numpy.judge",
    Symptom.NOT_A_TENSOR: "not_a_tensor.judge",
    Symptom.OBJECT_ARRAY: "object_array.judge",
    Symptom.CUDA_AFTER_FORK: "cuda_after_fork.judge",
    Symptom.LEGACY_CONSTRUCTOR: "legacy_constructor.judge",
    Symptom.GENERATOR_DEVICE: "generator_device.judge",
    Symptom.REPLICA_DEVICE: "replica_device.judge",
    Symptom.PINNED_GPU_TENSOR: "pinned_gpu_tensor.judge",
    Symptom.NON_LEAF: "non_leaf_parameter.judge",
    Symptom.AUTOCAST_UNSAFE: "autocast_unsafe.judge",
    Symptom.MISSING_DEVICE: "missing_device.judge",
    Symptom.NO_FLOAT64: "unsupported_dtype.judge_no_float64",
    Symptom.SCALAR_OVERFLOW: "scalar_overflow.judge",
    Symptom.DECLARATION: "spec_mismatch.judge",
    Symptom.SIGNATURE: "spec_mismatch.judge_argument",
    Symptom.VARIABLE_DEVICE: "variable_device.judge",
    Symptom.COERCED: "coerced_values.judge",
    Symptom.MISREAD_KEYS: "misread_keys.judge",
    Symptom.UNFINISHED_SAVE: "unfinished_save.judge",
    Symptom.DISCARDED: "discarded_conversion.judge",
    Symptom.UNTRAINED: "untrained_parameter.judge",
    Symptom.TRUNCATED: "truncated_fraction.judge",
    Symptom.ROUNDED: "rounded_integer.judge",
    Symptom.NARROWED: "narrowed_values.judge",
    Symptom.LATE_CAST: "late_cast.judge",
    Symptom.WRAPPED: "integer_wraparound.judge",
    Symptom.INVERTED_BYTES: "inverted_byte_mask.judge",
    Symptom.FLOAT64_ON_GPU: "float64_on_gpu.judge",
    Symptom.REPEATED_COPY: "repeated_copy.judge",
    Symptom.GPU_UNUSED: "gpu_unused.judge",
}


def judge(evidence: Evidence) -> Verdict | None:
    """None when the evidence shows no fault that a rule knows."""
    module, function = _JUDGES[evidence.symptom].split(".")
    rule: Callable[[Evidence], Verdict | None] = getattr(import_module(f"{__name__}.{module}"), function)
    verdict = rule(evidence)
    if verdict is not None and verdict.repair is not None and (refusal := _why_not_again(evidence)):
        return replace(verdict, repair=None, refusal=refusal)
    return verdict


def _why_not_again(evidence: Evidence) -> str | None:
    if any(operand.device == "meta" for operand in evidence.operands):
        # Libraries try a layer there to learn its shapes, and have another way if that fails.
        return "a tensor on the meta device has no values"
    if not evidence.can_retry:
        return evidence.details.get("no retry", "the failed step cannot be run a second time")
    return None
