"""Every framework's and every generation's spelling of dtypes and devices."""

import re
from typing import NamedTuple


class Mention(NamedTuple):
    start: int
    end: int
    value: str  # the plain name


class Mentions(NamedTuple):
    dtypes: list[Mention]
    devices: list[Mention]


_ALIASES = {
    "float16": "half halftensor fp16 f16",
    "bfloat16": "bf16",
    "float32": "float fp32 f32",
    "float64": "double fp64 f64",
    "int8": "char signedchar s8 i8",
    "uint8": "byte unsignedchar u8",
    "int16": "short shortint s16 i16",
    "int32": "int s32 i32",
    "int64": "long longint longlong longlongint __int64 s64 i64",
    "uint16": "unsignedshort shortunsignedint u16",
    "uint32": "unsignedint u32",
    "uint64": "unsignedlong longunsignedint u64",
    "complex32": "complexhalf chalf complex<c10::half>",
    "complex64": "complexfloat cfloat complex<float> c64",
    "complex128": "complexdouble cdouble complex<double> c128",
    "bool": "boolean pred i1",
    "string": "str",
}
_PLAIN = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}

_SIZED = r"(?:b?float|q?u?int|complex)\d{1,3}(?:_e\dm\d[a-z0-9]*)?"
_TORCH_WORDS = r"Complex(?:Half|Float|Double)|BFloat16|Float|Double|Half|Long|Int|Short|Char|Byte|Bool"
_DTYPE = re.compile(
    rf"""(?:(?<!\w)|(?<=\bgot))(?:
      (?P<legacy>(?:torch\.(?:(?P<place>cuda|mps|xpu|xla|npu|meta)\.)?)?(?:sparse\.)?)
          (?P<tensor>{_TORCH_WORDS})(?:Tensor|Storage)
    | (?:Sparse)?(?P<backend>CPU|CUDA|MPS|XPU|XLA|Meta)(?P<typed>{_TORCH_WORDS})(?:Type|Tensor)
    | (?:c10::|std::)(?P<complex>complex<[\w:]+>)
    | (?:(?:torch|tf|j?np|numpy)\.|(?:c10|at|torch)::(?:ScalarType::|k)?|DT_|k(?=[A-Z]))
          (?P<qualified>(?i:{_SIZED}|{_TORCH_WORDS}|cfloat|cdouble|string|object|variant|resource))
    | (?P<sized>(?i:{_SIZED}|(?:bf|fp)16|fp32|fp64)|__int64|PRED)
    | (?P<text>str\d{{2,}})
    | (?<=convert\ )(?P<literal>\[*-?\d+\.\d+)
    | (?P<short>[fsiuc](?:8|16|32|64|128)|pred)(?=[\[>])
    | (?P<word>(?:un)?signed\ (?:char|short|int|long)|(?:long|short)(?:\ long)?(?:\ unsigned)?\ int|long\ long
          |(?i:{_TORCH_WORDS}|boolean|string)|(?<=type\ ')str|(?<=dtype\W)object|(?<=dtype:\ )object)
    )(?:_ref|_REF|_t|_)?(?!\w)""",
    re.VERBOSE,
)
_MLIR_DTYPE = re.compile(r"(?<=[\d?]x)(bf16|[fiu]\d{1,2})(?=>)")
_DEVICE = re.compile(
    r"(?<![\w.-])(?:(?:TFRT_|XLA_)?(cpu|cuda|gpu|mps|xpu|xla|tpu|npu|hpu|meta)"
    r"(?:(?::|_|Device\((?:id=)?|', index=)(\d{1,4}))?)(?![\w-]|\.\w)",
    re.IGNORECASE,
)
# `float`, `long` and `string` are also English and Python. They are dtypes only in a message about tensors.
_ABOUT_TENSORS = re.compile(
    r"dtype|tensor|scalar ?type|data ?types?\b|\bop\b|\bnode\b|pyfunc|\bmasks?\b|(?:input|output|bias|weight) type"
    r"|not implemented for|type mismatch|component \d|\bcast\b|without overflow|\bstorage\b|\bpassed\b"
    r"|allowed values|\barg\[|(?:int|float)\d",
    re.IGNORECASE,
)
_NOT_A_DTYPE_BEFORE = re.compile(r"(?:too|as|how|python|empty|format) `?$", re.IGNORECASE)
_NOT_A_DTYPE_AFTER = re.compile(r"\(|'? object\b| (?:check|backward|of|precision training)\b|>:\d")


def find_mentions(text: str) -> Mentions:
    dtypes, devices = [], []
    about_tensors = bool(_ABOUT_TENSORS.search(text))
    for match in _DTYPE.finditer(text):
        start, end = match.span()
        if match["word"] and not _is_dtype_word(text, match, about_tensors):
            continue
        word = match[match.lastgroup or 0].lower().replace(" ", "")
        name = "string" if match["text"] else "float32" if match["literal"] else _PLAIN.get(word, word)
        dtypes.append(Mention(start, end, name))
        if match["legacy"] or match["backend"]:  # an old tensor type names the device too
            devices.append(Mention(start, end, (match["place"] or match["backend"] or "cpu").lower()))
    dtypes += (Mention(*match.span(), _PLAIN.get(match[0], match[0])) for match in _MLIR_DTYPE.finditer(text))
    for match in _DEVICE.finditer(text):
        kind = match[1].lower().replace("gpu", "cuda")
        devices.append(Mention(*match.span(), f"{kind}:{match[2]}" if match[2] else kind))
    return Mentions(sorted(dtypes), sorted(devices))


def _is_dtype_word(text: str, match: re.Match[str], about_tensors: bool) -> bool:
    start, end = match.span()
    if text[start - 1 : start] == "." and text.startswith("()", end):  # advice to call `.float()`
        return True
    if _NOT_A_DTYPE_BEFORE.search(text, max(start - 12, 0), start) or _NOT_A_DTYPE_AFTER.match(text, end):
        return False
    # PyTorch's capitals are unmistakable, except at the start of a sentence.
    is_capitalised = match["word"].istitle() or match["word"].startswith("Complex")
    return about_tensors or (
        is_capitalised and (start > 0 or "match" in text) and match["word"] not in ("String", "Boolean")
    )
