"""Spaces that come with pasted text. They look plain, but TOML and YAML take them for letters."""

import re
import unicodedata

_ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000]")


def odd_space_hint(text: str) -> str:
    """Words to append to the error for a text that was refused, or "" if its spaces are plain outside comments."""
    for number, line in enumerate(text.split("\n"), 1):
        if found := _ODD_SPACE.search(line.partition("#")[0]):
            name = f"{unicodedata.name(found[0]).lower()} (U+{ord(found[0]):04X})"
            return f"; line {number}, column {found.start() + 1} has an invisible {name}: retype it as a plain space"
    return ""
