"""Amounts of memory, as people write them."""

import re

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
_UNITS = {"k": KIB, "m": MIB, "g": GIB, "t": TIB}


def parse_size(text: str) -> int | None:
    """Bytes. "GB" is taken for "GiB", as on the box of a card."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d{1,15})?) ?(?:([kmgt])(?:i?b)?|b|bytes)", text.strip(), re.I | re.A)
    return round(float(found[1]) * _UNITS.get((found[2] or "").lower(), 1)) if found else None


def size_flag(size: int) -> str:
    """As `--memory` takes it."""
    return f"{size // MIB}MiB" if size % GIB else f"{size // GIB}GiB"


def size_text(size: float) -> str:
    if size >= GIB - MIB / 2:
        return f"{size / GIB:,.1f} GiB"
    if size >= MIB - KIB / 2:
        return f"{size / MIB:.{0 if size >= 10 * MIB else 1}f} MiB"
    return f"{size / KIB:.0f} KiB" if size >= KIB else f"{size:.0f} B"
