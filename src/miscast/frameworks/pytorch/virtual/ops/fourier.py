"""cuFFT computes in half precision only on signals whose sizes are powers of two."""

import re

from torch import Tensor

from miscast.frameworks.pytorch.core.calls import Args, Kwargs, argument

_TRANSFORM = re.compile(r"stft|fft_i?[rh]?fft[2n]?")
_ONE_SIDED = ("fft_rfft", "fft_ihfft")


def is_transform(name: str) -> bool:
    return _TRANSFORM.fullmatch(name) is not None


def check_half_sizes(name: str, args: Args, kwargs: Kwargs, result: Tensor) -> None:
    sizes = _signal_sizes(name, args, kwargs, result)
    if any(size & (size - 1) for size in sizes):
        raise RuntimeError(
            "cuFFT only supports dimensions whose sizes are powers of two when computing in half precision, "
            f"but got a signal size of{sizes}"
        ) from None


def _signal_sizes(name: str, args: Args, kwargs: Kwargs, result: Tensor) -> list[int]:
    given, dims = argument(args, kwargs, 1, "n", "s", "n_fft"), argument(args, kwargs, 2, "dim")
    if name == "stft":
        return [int(given)]
    given = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if dims is None:
        count = 1 if name.endswith("fft") else 2 if name.endswith("2") else len(given) or result.dim()
        dims = list(range(-count, 0))
    dims = dims if isinstance(dims, list | tuple) else [dims]
    sizes = [result.shape[dim] for dim in dims]
    if sizes and name.startswith(_ONE_SIDED):  # the result holds half of the last dimension
        sizes[-1] = int(given[-1]) if given and given[-1] > 0 else argument(args, kwargs, 0, "input").shape[dims[-1]]
    return sizes
