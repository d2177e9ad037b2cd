"""`explain` on PyTorch's out-of-memory messages."""

from io import BytesIO
from textwrap import fill

import pytest

from miscast.explain.inferred import infer
from miscast.messages.logs import read_log

OLDEST = "(GPU 0; 16.00 GiB total capacity; {} already allocated; {} free; {} cached)"
OLD = "(GPU 0; 16.00 GiB total capacity; {} already allocated; {} free; {} reserved in total by PyTorch)"
NEW = (
    ". GPU 0 has a total capacity of 14.56 GiB of which {} is free. {} Of the allocated memory {} is allocated by "
    "PyTorch, and {} is reserved by PyTorch but unallocated. If reserved but unallocated memory is large try setting "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
)
OWN = "Including non-PyTorch memory, this process has {} memory in use."
OTHER = "Process 7 has {} memory in use."
FULL = NEW.format("10.00 MiB", OWN.format("14.55 GiB"), "14.30 GiB", "120.00 MiB")


def finding_of(text):
    (error,) = read_log(BytesIO(text.encode())).mismatches
    return infer(error)


def message(request, rest):
    return f"CUDA out of memory. Tried to allocate {request}{'' if rest[0] == '.' else ' '}{rest}"


@pytest.mark.parametrize(
    ("request_", "rest", "cause"),
    [
        ("20.00 MiB", FULL, "own tensors take 14.3 GiB"),
        ("20.00 MiB", FULL.replace("capacity", "capacty"), "own tensors take 14.3 GiB"),
        ("20.00 MiB", OLD.format("14.60 GiB", "0 bytes", "14.90 GiB"), "own tensors take 14.6 GiB"),
        ("20.00 MiB", NEW.format("0 bytes", OTHER.format("14.55 GiB"), "14.30 GiB", "9.00 MiB"), "own tensors"),
        ("90.00 GiB", FULL, "larger than the whole card"),
        ("8.00 GiB", NEW.format("5.00 GiB", OWN.format("9.56 GiB"), "9.30 GiB", "9.00 MiB"), "takes 55% of the card"),
        ("1.00 GiB", NEW.format("0.50 GiB", OWN.format("14.06 GiB"), "9.90 GiB", "4.00 GiB"), "fragmented: 4.0 GiB"),
        ("1.00 GiB", OLD.format("10.00 GiB", "0.50 GiB", "14.50 GiB"), "fragmented: 4.5 GiB"),
        ("1.00 GiB", OLDEST.format("11.00 GiB", "0.50 GiB", "3.50 GiB"), "fragmented: 3.5 GiB"),
        ("20.00 MiB", OLD.format("1.00 GiB", "0 bytes", "1.00 GiB"), "15.0 GiB is held outside"),
        (
            "20.00 MiB",
            NEW.format("0 bytes", OWN.format("2.56 GiB"), "2.30 GiB", "9.00 MiB"),
            "12.0 GiB is held outside",
        ),
        ("20.00 MiB", NEW.format("9.00 GiB", "5.00 GiB allowed;", "4.99 GiB", "9.00 MiB"), "allowed only 5.0 GiB"),
        ("2.00 GiB", ". GPU", "too few figures"),
    ],
)
def test_the_cause_follows_from_the_figures(request_, rest, cause):
    finding = finding_of(message(request_, rest))
    assert (finding.rule, finding.kind) == ("out-of-memory", "memory") and cause in finding.notes[0].text


def test_a_wrapped_traceback_is_located_and_names_the_card_to_check():
    error = fill("torch.OutOfMemoryError: " + message("20.00 MiB", FULL), 80)
    finding = finding_of(
        f'Traceback (most recent call last):\n  File "a.py", line 4, in f\n    loss.backward()\n{error}'
    )
    assert finding.message == "the GPU ran out of memory at a request for 20 MiB, with 10 MiB of 14.6 GiB free"
    assert finding.location.line == 4 and "own tensors" in finding.notes[0].text
    assert "`miscast check --card t4`" in finding.notes[1].text


def test_an_error_of_cuda_itself_points_to_other_processes():
    assert "nvidia-smi" in finding_of("RuntimeError: CUDA error: out of memory").advice
