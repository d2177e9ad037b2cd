"""The start of every JAX program that a test writes out."""

from textwrap import dedent

HEADER = """\
import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
"""


def program(*bodies):
    return HEADER + "".join(map(dedent, bodies))
