import pytest


@pytest.mark.parametrize(("pairs", "is_fixed"), [(2, False), (5, True)])
def test_zeros_and_ones_that_fit_as_a_mask_are_not_made_indices(miscast, write, pairs, is_fixed):
    program = f"import jax.numpy as jnp\nvalid = jnp.array([1.0, 0.0] * {pairs})\n"
    write("train.py", program + f"print(jnp.arange({2 * pairs})[valid])\n")
    outcome = miscast("fix", "train.py")
    assert [each["wanted"] for each in outcome.of("error")] == ["bool"]
    assert bool(outcome.stdout) == is_fixed
