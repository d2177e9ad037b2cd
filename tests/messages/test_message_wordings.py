"""Model-labelled messages: from public reports, raised by the installed frameworks, and other known wordings."""

import io
import json
from pathlib import Path

import pytest

from miscast.explain.inferred import infer
from miscast.messages.logs import read_log
from miscast.messages.message import classify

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


def test_classify_gives_the_sides_as_stated():
    assert classify("expected scalar type Double but found Float") == ("dtype", "float32", "float64")
    assert classify("expected device cuda:0 but got device cpu") == ("device", "cpu", "cuda:0")
    assert classify("Expected hidden[0] size (2, 9, 6), got [2, 3, 6]") == ("shape", "[2, 3, 6]", "[2, 9, 6]")
    assert classify("CUDA out of memory. Tried to allocate 2 MiB") is None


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
