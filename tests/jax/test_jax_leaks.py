import pytest
from support.leaks import check_no_leak

PROGRAMS = {
    "array": ("jnp.asarray(np.array([text]))", None),
    "jit": ("jax.jit(lambda x: x)(text)", None),
    "objects": ("jnp.asarray(np.array([1.5, text], dtype=object))", None),
    "beside text": (
        "jax.jit(lambda x, name: jax.lax.add(x, jnp.arange(2)), static_argnums=1)(jnp.ones(2), text)",
        "dtype-mismatch",
    ),
    "list": ("jnp.sum([text, text])", None),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_text_from_the_data_is_in_no_report(miscast, tmp_path, name):
    source, rule = PROGRAMS[name]
    check_no_leak(miscast, tmp_path, "import jax, jax.numpy as jnp\n" + source, rule)
