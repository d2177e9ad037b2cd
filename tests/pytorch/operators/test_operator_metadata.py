"""The parts of PyTorch's private metadata that the rules are read from. These fail when a release changes them."""

import pytest
import torch

from miscast.frameworks.pytorch.virtual.ops import composites, device_overrides, dtype_table, dtypes, schemas
from miscast.frameworks.pytorch.virtual.ops.schemas import Check


@pytest.mark.parametrize(
    ("operator", "check"),
    [
        ("addmm", Check.GENERATED),
        ("clamp.Tensor", Check.GENERATED),
        ("index_select", Check.GENERATED),
        ("add.Tensor", Check.ITERATOR),
        ("mul_.Tensor", Check.ITERATOR),
        ("sum.IntList_out", Check.OUT),
        ("where.self", Check.HAND_WRITTEN),
        ("embedding", Check.COMPOSITE),
        ("linear", Check.COMPOSITE),
        ("histogram.bin_ct", Check.NO_KERNEL),
    ],
)
def test_operators_fall_in_their_class(operator, check):
    assert schemas.schema_of(operator).check is check


def test_every_composite_has_the_kernel_that_we_look_into():
    found = {name: schemas.schema_of(name) for name in schemas._entries()}
    keys = {name: schema.composite_key for name, schema in found.items() if schema.check is Check.COMPOSITE}
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    assert len(keys) > 1000
    assert [name for name, key in keys.items() if not has_kernel(f"aten::{name}", key)] == []


def test_the_tables_name_real_operators():
    operators = {name.partition(".")[0] for name in schemas._entries()}
    assert set(device_overrides.RULES) <= {name.strip("_") for name in operators}
    assert set(composites.WHEN_MIXED) | set(dtypes._KERNELS) <= operators
    assert {function for function, _ in dtypes._KERNELS.values()} <= set(dtype_table.CPU_ONLY)
