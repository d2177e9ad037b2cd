"""What a cast is taken to lose, which decides whether it is made in memory and whether its edit is safe."""

import pytest

from miscast.model import dtypes
from miscast.model.operands import Operand, Role, Values
from miscast.rules.shared.remedies import loss_in


@pytest.mark.parametrize(
    "cast",
    ["int64 int8", "int64 bool", "int8 uint8", "int32 float16", "float64 float16", "bfloat16 float16", "float32 int64"],
)
def test_unknown_values_may_not_survive_a_narrowing(cast):
    before, after = cast.split()
    assert "not known" in loss_in(Operand("x", before), after)
    assert loss_in(Operand("x", before, values=Values(0, 1)), after) is None
    assert loss_in(Operand("x", before, shape=(0, 3)), after) is None


@pytest.mark.parametrize(
    ("before", "after", "role"),
    [
        ("uint8", "int16", Role.DATA),
        ("uint8", "bfloat16", Role.DATA),
        ("int64", "int32", Role.DATA),
        ("float64", "float32", Role.DATA),
        ("float32", "float16", Role.DATA),
        ("float64", "float16", Role.WEIGHT),
        ("int32", "bool", Role.MASK),
    ],
)
def test_a_widening_and_a_frameworks_own_narrowing_need_no_values(before, after, role):
    assert loss_in(Operand("x", before, role=role), after) is None


@pytest.mark.parametrize("cast", ["float32 float8_e4m3fn", "int32 int4", "float32 qint8", "qint8 float32"])
def test_a_dtype_that_needs_a_scale_is_never_a_plain_cast_away(cast):
    before, after = cast.split()
    assert "may not keep" in loss_in(Operand("x", before, values=Values(0, 3)), after)


def test_a_dtype_that_is_not_in_the_table_gets_no_other_ones_range():
    assert dtypes.value_range("float8_e4m3fn") == (-448, 448)
    with pytest.raises(KeyError):
        dtypes.value_range("string")
