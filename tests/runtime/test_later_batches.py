"""A fault is investigated once, and yet a repair that suited one batch must not spoil the next."""

import pytest

TORCH = """
import torch
layer = torch.nn.Linear(1, 1, bias=False).half().requires_grad_(False)
layer.weight.fill_(1)
for value in (300.0, {later}):
    print(layer(torch.tensor([[value]], dtype=torch.{dtype})).item())
"""
JAX = """
import jax.numpy as jnp
from jax import lax
kernel = jnp.ones((1, 1, 1), jnp.float16)
for value in (300.0, {later}):
    print(lax.conv(jnp.full((1, 1, 1), value), kernel, (1,), "SAME").item())
"""


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("later", [2049.0, 70000.0])
def test_pytorch_neither_rounds_nor_overflows_a_later_batch(miscast, write, dtype, later):
    write("p.py", TORCH.format(later=later, dtype=dtype))
    outcome = miscast("run", "--keep-going", "--virtual", "off", "p.py")
    assert outcome.stdout == f"300.0\n{later}\n"


def test_jax_does_not_let_a_later_batch_overflow(bare_miscast, write):
    write("p.py", JAX.format(later=70000.0))
    outcome = bare_miscast("run", "--keep-going", "p.py")
    assert outcome.stdout == "300.0\n70000.0\n"


def test_nothing_is_repaired_on_the_meta_device(miscast, write):
    write("p.py", "import torch\nprint(torch.ones(2, device='meta') + torch.ones(2))")
    outcome = miscast("run", "--keep-going", "--virtual", "off", "p.py")
    assert outcome.stdout == ""
    assert "not repaired: a tensor on the meta device has no values" in outcome.stderr
