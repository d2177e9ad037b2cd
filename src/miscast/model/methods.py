"""The methods of a PyTorch tensor that convert it, which both the adapter and the edits have to know."""

DTYPE_OF_METHOD = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "bool": "bool",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "chalf": "complex32",
    "cfloat": "complex64",
    "cdouble": "complex128",
}
METHOD_FOR = {dtype: method for method, dtype in DTYPE_OF_METHOD.items()}
CASTS = frozenset({*DTYPE_OF_METHOD, "to", "type", "type_as"})
CONVERSIONS = CASTS | {"cuda", "cpu"}
