import numpy as np
import pytest

from miscast.fix.comparison import Comparison
from miscast.fix.printed import numbers_in
from miscast.fix.results import Results, Series
from miscast.frameworks.common.digests import digest_of
from miscast.frameworks.common.recording import is_due

SERIES = Series("value", "tolist", "train.py", 1, "")
NOISE = np.random.default_rng(0).normal(size=5000)
IDS = np.arange(5000)


def differ(reference, patched, computed_in=()):
    runs = (Results({(SERIES, 0): digest_of(values)}) for values in (reference, patched))
    return Comparison(*runs, computed_in).of_values() is not None


@pytest.mark.parametrize(
    ("reference", "patched", "expected"),
    [
        (NOISE, NOISE.astype("float32"), False),
        (NOISE.astype("float32"), (NOISE * 1.01).astype("float32"), True),
        (NOISE, NOISE[::-1], True),
        (NOISE * 1e-50, (NOISE * 1e-50).astype("float32"), True),
        (np.array([1.7e9 + 7.5]), np.array([1.7e9 + 7.5], "float32"), True),
        (IDS, IDS.astype("int32"), False),
        (IDS, IDS + (IDS == 1234), True),
        (np.array([2**60]), np.array([2**60 + 1]), True),
        (np.array([np.nan, np.inf]), np.array([np.nan, np.inf]), False),
        (NOISE, np.where(IDS == 1234, np.nan, NOISE), True),
    ],
)
def test_floats_may_differ_by_their_rounding_and_integers_not_at_all(reference, patched, expected):
    assert differ(reference, patched) is expected


def test_the_tolerance_follows_the_dtype_of_the_repaired_call():
    rounded = NOISE.astype("float16").astype("float32")
    assert differ(NOISE.astype("float32"), rounded, ["float32"])
    assert not differ(NOISE.astype("float32"), rounded, ["float16"])


def test_the_record_of_a_long_run_stays_small():
    assert sum(map(is_due, range(1_000_000))) < 200


def test_printed_numbers_leave_out_times_and_names():
    lines = [b"loss 0.25 acc=1. True on cuda:0 as float32\n", b"epoch 3 took 2.1\n", b"1/4 - 12ms/step\n"]
    assert numbers_in(lines) == ("0.25", "1.", "1")
