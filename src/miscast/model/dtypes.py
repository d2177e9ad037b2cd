"""Facts about dtypes, by their plain names."""

_SIGNIFICAND_BITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}
_LARGEST = {"float16": 65504.0, "bfloat16": 3.39e38, "float32": 3.4e38, "float64": 1.79e308}

HALF = frozenset({"float16", "bfloat16"})


def is_float(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat"))


def is_integer(dtype: str) -> bool:
    return dtype.startswith(("int", "uint"))


def is_complex(dtype: str) -> bool:
    return dtype.startswith("complex")


def significand_bits(dtype: str) -> int:
    return _SIGNIFICAND_BITS.get(dtype, 3)


def exact_integer_limit(dtype: str) -> int:
    """The number up to which a float dtype holds every integer."""
    return int(2 ** significand_bits(dtype))


def value_range(dtype: str) -> tuple[float, float]:
    if dtype == "bool":
        return 0, 1
    if is_integer(dtype):
        bits = int(dtype.removeprefix("u").removeprefix("int"))
        return (0, 2**bits - 1) if dtype.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    largest = _LARGEST.get(dtype, _LARGEST["float64"])
    return -largest, largest


def wrapped(number: int, dtype: str) -> int:
    """What an integer dtype makes of a number beyond its range."""
    lowest, highest = map(int, value_range(dtype))
    return (number - lowest) % (highest - lowest + 1) + lowest


def limits() -> list[float]:
    """In order, each number beyond which some dtype overflows, or starts to round integers."""
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    found = {end for dtype in ("bool", *integers, *_LARGEST) for end in value_range(dtype)}
    return sorted(found | {sign * exact_integer_limit(dtype) for dtype in _LARGEST for sign in (1, -1)})


def is_narrower_float(dtype: str, than: str) -> bool:
    return is_float(dtype) and is_float(than) and significand_bits(dtype) < significand_bits(than)
