"""How each library spells dtypes and casts, for reading the user's code and for writing it."""

import ast
import re
from dataclasses import dataclass

from miscast.model import dtypes
from miscast.model.methods import DTYPE_OF_METHOD, METHOD_FOR
from miscast.source import rewrites
from miscast.source.files import Code, SourceFile
from miscast.source.rewrites import Edits
from miscast.source.syntax import (
    arguments,
    called_import,
    callee,
    callee_name,
    imported_name,
    keyword,
    receiver,
    spelled,
)

_NUMPY_ALIASES = {
    "float": "float64",
    "double": "float64",
    "int": "int64",
    "single": "float32",
    "bool_": "bool",
    "half": "float16",
}
_PLAIN_NAME = re.compile(r"(u?int|b?float|complex)\d+|bool")
_LEGACY_TYPE = re.compile(r"(Float|Double|Half|BFloat16|Bool|Long|Int|Short|Char|Byte)?Tensor")
_LIKE_NUMPY = ("numpy", "jax.numpy", "keras.ops", "tensorflow")
_DTYPE_POSITIONS = {
    **dict.fromkeys(("array", "asarray", "astype", "cast", "constant", "convert_to_tensor"), 1),
    **dict.fromkeys(("zeros", "ones", "empty", "zeros_like", "ones_like", "empty_like"), 1),
    **dict.fromkeys(("full", "full_like"), 2),
}
_NAMESPACES = {"torch": "torch", "tensorflow": "tensorflow", "jax": "jax.numpy"}


@dataclass(frozen=True)
class Declaration:
    """A call that says what dtype its result has."""

    call: Code
    dtype: str | None  # None when it is given by a variable
    argument: Code | None  # None when the callee's own name says it, as in `.long()` or `LongTensor(...)`


def declaration_in(code: Code) -> Declaration | None:
    if not isinstance(code.node, ast.Call):
        return None
    name, given = callee_name(code.node) or "", arguments(code)
    if (argument := keyword(code, "dtype") or keyword(code, "torch_dtype") or _dtype_by_position(code)) is not None:
        return Declaration(code, dtype_named_by(argument), argument)
    if name in ("astype", "type", "type_as") and given:
        return Declaration(code, dtype_named_by(given[0]), given[0])
    if name in DTYPE_OF_METHOD and receiver(code) is not None and not given:
        return Declaration(code, DTYPE_OF_METHOD[name], None)
    if called_import(code) and (dtype := dtype_named_by(callee(code))):
        return Declaration(code, dtype, None)
    for argument in given if name == "to" else given[1:] if name in _DTYPE_POSITIONS else ():
        if (dtype := dtype_named_by(argument)) or argument.text.endswith("dtype"):
            return Declaration(code, dtype, argument)
    return None


def reads_bytes(code: Code) -> bool:
    """Whether the call's dtype says how bytes are laid out. Another one would give other numbers, and is no cast."""
    return callee_name(code.node) in ("frombuffer", "fromfile", "memmap")


def _dtype_by_position(call: Code) -> Code | None:
    """Unlike PyTorch's, these libraries' functions take a dtype without its keyword."""
    library, _, name = called_import(call).rpartition(".")
    position = _DTYPE_POSITIONS.get(name) if library in _LIKE_NUMPY else None
    given = arguments(call)
    is_plain = not any(isinstance(each.node, ast.Starred) for each in given)
    return given[position] if position is not None and position < len(given) and is_plain else None


def dtype_named_by(code: Code) -> str | None:
    node = code.node
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        name, aliases = node.value.rpartition(".")[2], _NUMPY_ALIASES
    elif isinstance(node, ast.Name) and node.id in ("float", "int", "bool"):
        name, aliases = node.id, _NUMPY_ALIASES
    elif full := imported_name(code):
        name, aliases = full.rpartition(".")[2], DTYPE_OF_METHOD if full.startswith("torch.") else _NUMPY_ALIASES
    else:
        return None
    if legacy := _LEGACY_TYPE.fullmatch(name):
        return DTYPE_OF_METHOD[(legacy[1] or "float").lower()]
    return name if _PLAIN_NAME.fullmatch(name) else aliases.get(name)


def correct(declaration: Declaration, dtype: str, variable: str | None = None) -> Edits:
    """Make a declaration say `dtype`, in the way that it is already written, or by a variable that holds it."""
    call, argument = declaration.call, declaration.argument
    name = callee_name(call.node)
    if name == "type_as" or (argument is None and receiver(call) is not None) or (name == "type" and variable):
        suffix = torch_cast(call.file, dtype, variable)
        return rewrites.replace_method(call, suffix) if suffix else ()
    spelling = argument or callee(call)
    prefix, dot, last = spelling.text.rpartition(".")
    full = imported_name(spelling) or ""
    is_numpy_call = name in ("astype", "to_numpy") or called_import(call).partition(".")[0] in ("numpy", "pandas")
    is_numpy = full.startswith("numpy") or (not full and is_numpy_call)
    if is_numpy and (dtype == "bfloat16" or variable):
        return ()
    if _LEGACY_TYPE.fullmatch(last):
        is_possible = dtype in METHOD_FOR and not dtypes.is_complex(dtype) and dot and not variable
        legacy = METHOD_FOR.get(dtype, "").capitalize().replace("Bf", "BF")
        return rewrites.replace_with(spelling, f"{prefix}.{legacy}Tensor") if is_possible else ()
    if variable:
        return rewrites.replace_with(spelling, variable) if argument else ()
    if isinstance(spelling.node, ast.Constant):
        return rewrites.replace_with(spelling, f"{spelling.text[0]}{dtype}{spelling.text[0]}")
    if is_numpy and dtype == "bool" and argument:
        return rewrites.replace_with(spelling, "bool")
    if full and dot and declaration.dtype:
        is_short = last in DTYPE_OF_METHOD and full.startswith("torch.") and dtype in ("float32", "int64")
        return rewrites.replace_with(spelling, f"{prefix}.{METHOD_FOR[dtype] if is_short else dtype}")
    written = (spelled(call.file, f"numpy.{dtype}") or f'"{dtype}"') if is_numpy else literal(call.file, dtype)
    return rewrites.replace_with(spelling, written) if written else ()


def literal(file: SourceFile, dtype: str, framework: str = "torch") -> str | None:
    """`torch.float32`, if the file's imports allow it."""
    name = "long" if dtype == "int64" and framework == "torch" else dtype
    written = spelled(file, f"{_NAMESPACES[framework]}.{name}")
    if written is None and (framework == "jax" or spelled(file, "jax.numpy")):
        return spelled(file, f"jax.numpy.{dtype}") or f'"{dtype}"'
    return written


def torch_cast(file: SourceFile, dtype: str, variable: str | None = None) -> str | None:
    if variable is None and dtype in METHOD_FOR:
        return f".{METHOD_FOR[dtype]}()"
    written = variable or literal(file, dtype)
    return written and f".to({written})"


def cast(code: Code, dtype: str, variable: str | None = None, framework: str = "torch") -> Edits:
    """Cast the value of an expression."""
    portable = None if spelled(code.file, _NAMESPACES[framework]) else spelled(code.file, "keras.ops.cast")
    if portable and framework == "torch":  # written for Keras alone, so for any backend
        return rewrites.surround(code, f"{portable}(", f""", {variable or f'"{dtype}"'})""")
    if framework == "torch":
        suffix = torch_cast(code.file, dtype, variable)
        return rewrites.append(code, suffix) if suffix else ()
    written = variable or literal(code.file, dtype, framework) or f'"{dtype}"'
    if framework == "jax" and (spelled(code.file, "jax.numpy") or not spelled(code.file, "keras.ops")):
        return rewrites.append(code, f".astype({written})")
    function = spelled(code.file, "tensorflow.cast") or spelled(code.file, "keras.ops.cast")
    return rewrites.surround(code, f"{function}(", f", {written})") if function else ()
