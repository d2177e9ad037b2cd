"""The conversion to write, for advice that has no source to edit."""

from miscast.model.methods import METHOD_FOR

_CASTS = {
    "torch": "`x.to({})`",
    "tensorflow": "`tf.cast(x, {})`",
    "jax": "`x.astype({})`",
    "numpy": "`x.astype({})`",
    "keras": "`keras.ops.cast(x, {})`",
}
_FAMILIES = {"integer": "int64", "floating point": "float32", "complex": "complex64"}


def cast_to(dtype: str, framework: str | None) -> str:
    """Code in backticks, for each framework when it is not known which one raised the error."""
    if framework == "jax" and dtype == "integer":
        dtype = "int32"  # it has no int64 by default
    dtype = _FAMILIES.get(dtype, dtype)
    if dtype == "float0":  # JAX's tangent of an integer, which nothing can be cast to
        return cast_like("other", "jax")
    if dtype == "string":
        return "`tf.strings.as_string(x)`"
    names = {"torch": f"torch.{dtype}", "tensorflow": f"tf.{dtype}", "jax": f"jnp.{dtype.replace('bool', 'bool_')}"}
    spellings = {name: cast.format(names.get(name, f'"{dtype}"')) for name, cast in _CASTS.items()}
    if dtype in METHOD_FOR:
        spellings["torch"] = f"`x.{METHOD_FOR[dtype]}()`"
    return _chosen(spellings, framework)


def cast_like(other: str, framework: str | None) -> str:
    return _chosen({name: cast.format(f"{other}.dtype") for name, cast in _CASTS.items()}, framework)


def move(framework: str | None) -> str:
    spellings = {
        "torch": "`x = x.to(device)`",
        "tensorflow": "`with tf.device(device): x = tf.identity(x)`",
        "jax": "`x = jax.device_put(x, device)`",
    }
    return _chosen(spellings, framework)


def _chosen(spellings: dict[str, str], framework: str | None) -> str:
    if framework in spellings:
        return spellings[framework]
    return f"{spellings['torch']} in PyTorch, {spellings['tensorflow']} in TensorFlow or {spellings['jax']} in JAX"
