"""Model-labelled messages: from public reports, raised by the installed frameworks, and other known wordings."""

import io
import json
from pathlib import Path

import pytest

from miscast.explain.inferred import infer
from miscast.messages.logs import read_log
from miscast.messages.message import read_message, suspect

CORPORA = sorted(Path(__file__).with_name("data").glob("*.jsonl"))


def finding_of(text):
    return next(map(infer, read_log(io.BytesIO(text.encode())).mismatches), None)


def families(*names):
    return {name.partition(":")[0] for name in names if name}


def is_read_rightly(entry):
    finding = finding_of(entry["message"])
    if finding is None or entry["kind"] == "other":
        return finding is None and entry["kind"] == "other"
    same_kind = finding.kind.replace("spec", "dtype") == entry["kind"].replace("spec", "dtype")
    return same_kind and families(entry["got"], entry["wanted"]) <= families(finding.got, finding.wanted)


@pytest.mark.parametrize("corpus", CORPORA, ids=lambda path: path.stem)
def test_kind_and_sides(corpus):
    entries = [json.loads(line) for line in corpus.read_text().splitlines()]
    assert len(entries) > 100
    assert [entry["message"] for entry in entries if not is_read_rightly(entry)] == []


@pytest.mark.parametrize(
    ("message", "sides"),
    [
        ("expected scalar type Double but found Float", ("dtype", "float32", "float64")),
        ("expected device cuda:0 but got device cpu", ("device", "cpu", "cuda:0")),
        ("Expected hidden[0] size (2, 9, 6), got [2, 3, 6]", ("shape", "[2, 3, 6]", "[2, 9, 6]")),
        (
            '  File "a.py", line 1, in f\n    x.half()\n' * 200 + "Cast string to float is not supported",
            ("dtype", "string", "float32"),
        ),
    ],
    ids=["dtype", "device", "shape", "after a traceback"],
)
def test_the_sides_are_read_as_stated(message, sides):
    reading = read_message(message)
    assert (reading.kind, reading.got, reading.wanted) == sides


def test_a_topic_is_a_guess_that_only_run_takes_up():
    message = "normal expects standard deviation to be non-complex"
    assert (suspect(message).kind, suspect(message).is_guess, finding_of(message)) == ("dtype", True, None)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory. Tried to allocate 2 MiB on device 0",
        "atan2(): argument 'other' (position 2) must be Tensor, not int",
        "can't convert Sparse layout tensor to numpy. Use Tensor.to_dense() first.",
    ],
)
def test_another_fault_is_not_even_suspected(message):
    assert suspect(message) is None


@pytest.mark.parametrize(
    ("message", "rule", "headline"),
    [
        (
            "expected scalar type Double but found Float",
            "dtype-mismatch",
            "a tensor is float64 where float32 is needed",
        ),
        ("expected scalar type Long but found Float", "dtype-mismatch", "a tensor is float32 where int64 is needed"),
        (
            "result type Float can't be cast to the desired output type Long",
            "dtype-mismatch",
            "a tensor is int64 where float32 is needed",
        ),
        (
            "Input type (torch.cuda.FloatTensor) and weight type (torch.FloatTensor) should be the same",
            "device-mismatch",
            "`weight` is on the CPU, but `input` is on cuda",
        ),
        (
            "Index put requires the source and destination dtypes match, got Half for the destination and Float for "
            "the source.",
            "dtype-mismatch",
            "`source` is float32, but `destination` is float16",
        ),
        (
            "Indexer must have integer or boolean type, got indexer with type float32",
            "dtype-mismatch",
            "`indexer` is float32 where integer is needed",
        ),
        (
            "Data type mismatch at component 0: expected int32 but got int64.",
            "spec-mismatch",
            "component 0 is int64, but is declared int32",
        ),
        (
            "Attempting to deserialize object on CUDA device 2 but torch.cuda.device_count() is 1.",
            "missing-device",
            "the file's tensors were saved on cuda, which this machine does not have",
        ),
        (
            "tensor_split expected tensor_indices_or_sections to be on cpu, but it's on cuda:0",
            "device-mismatch",
            "a tensor must be on the CPU, and is not",
        ),
        ("\"addmm\" not implemented for 'Half'", "unsupported-dtype", "the operation does not support float16"),
        (
            "value cannot be converted to type at::Half without overflow",
            "scalar-overflow",
            "a number does not fit in float16",
        ),
    ],
)
def test_the_probable_culprit_leads(message, rule, headline):
    finding = finding_of(message)
    assert (finding.rule, finding.message) == (rule, headline)
