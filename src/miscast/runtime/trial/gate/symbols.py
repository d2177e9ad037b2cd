"""Where the functions that a shared library exports lie."""

import mmap
import re
import struct
from functools import cache

_SECTION, _SYMBOL = struct.Struct("<4xI16xQQI20x"), struct.Struct("<I4xQQ")  # of a 64-bit ELF file
_EXPORTS = 11


@cache
def functions(library: str, name: bytes) -> list[range]:
    """The addresses, from the library's start, of each whose mangled name holds that pattern."""
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        table, count = struct.unpack_from("<40xQ12xH", image)
        sections = list(_SECTION.iter_unpack(image[table : table + count * _SECTION.size]))
        for kind, start, size, link in sections:
            if kind == _EXPORTS:
                _, names_start, names_size, _ = sections[link]
                names, symbols = image[names_start : names_start + names_size], image[start : start + size]
                break
        else:
            return []
    # The linker may store one name as the end of another.
    wanted = {
        at
        for found in re.finditer(name, names)
        for at in range(names.rfind(b"\0", 0, found.end() - 1), found.start() + 1)
    }
    return [range(address, address + length) for at, address, length in _SYMBOL.iter_unpack(symbols) if at in wanted]
