import pytest
import torch

from miscast.model import dtypes

FLOATS = {each for each in vars(torch).values() if isinstance(each, torch.dtype) and each.is_floating_point}


@pytest.mark.parametrize("dtype", sorted(FLOATS, key=str), ids=str)
def test_the_table_has_each_of_pytorchs_floats(dtype):
    name = str(dtype).removeprefix("torch.")
    assert dtypes.has_range(name)
    if not name.endswith("_x2"):  # `finfo` does not take packed pairs
        assert dtypes.value_range(name)[1] == pytest.approx(torch.finfo(dtype).max, rel=0.01)
