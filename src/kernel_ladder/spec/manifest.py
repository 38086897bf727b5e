"""A variant's keys, as they stand in variant.toml or in a file's leading comment."""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from kernel_ladder.errors import InputError
from kernel_ladder.spec.odd_spaces import odd_space_hint

PYTHON_COMMENT = re.compile(r'(?:\s*(?:#[^\n]*|""".*?"""))*', re.DOTALL)
C_COMMENT = re.compile(r"(?:\s*(?://[^\n]*|/\*.*?\*/))*", re.DOTALL)
COMMENT_MARKS = re.compile(r'^\s*(?:#+|//+|/\*+|\*+(?!/)|""")?\s*|\s*(?:\*+/|""")?\s*$')
ASSIGNMENT = re.compile(r"(\w+)(?:\.\w+)?\s*=")
TOML_HINT = '; keys are TOML, as in precision = "fp32"'


def read_keys(path: Path) -> dict[str, Any]:
    """The keys that a variant.toml, or any other file's leading comment, sets."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    # A compiler takes a comment in any 8-bit encoding, so only the lines that hold keys must be UTF-8.
    text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    toml = text if path.suffix.lower() == ".toml" else _keys_in_comment(text, path.suffix)
    if "\0" in text or "\ufffd" in toml:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    try:
        table = tomllib.loads(toml)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}{odd_space_hint(toml) or TOML_HINT}") from None
    keys: dict[str, Any] = {}
    for key, value in table.items():
        try:
            keys |= checked_keys({key: value})
        except InputError as error:
            lines = enumerate(toml.split("\n"), 1)
            number = next((number for number, line in lines if re.match(rf"\W*{re.escape(key)}\b", line)), 1)
            raise InputError(f"{path}: {error} (line {number})") from None
    return keys


def checked_keys(table: dict[str, Any]) -> dict[str, Any]:
    from kernel_ladder.spec.key_types import validate  # pydantic is slow to import, and a worker reads no keys.

    return validate(table)


def split_keys(text: str, suffix: str) -> tuple[str, str]:
    """A one-file variant's keys as TOML, and the file without them."""
    keys, lines = _keys_in_comment(text, suffix).split("\n"), text.split("\n")
    left = [(key, line.replace(key, "", 1).rstrip()) for key, line in zip(keys, lines, strict=False)]
    kept = [line for key, line in left if not key or line.strip() not in ("", "#", "//", "*")]
    return "".join(f"{key}\n" for key in keys if key), "\n".join([*kept, *lines[len(keys) :]])


def _keys_in_comment(text: str, suffix: str) -> str:
    """The leading comment as TOML, each line in its place. Prose, such as `output = softmax(x)`, is left blank."""
    from kernel_ladder.spec.key_types import KEYS

    comment = (PYTHON_COMMENT if suffix.lower() == ".py" else C_COMMENT).match(text)
    assert comment is not None
    lines, depth, in_table = [], 0, False
    for marked in comment[0].split("\n"):
        line = COMMENT_MARKS.sub("", marked)
        opens_table = line in ("[defines]", "[tune]")
        in_table = opens_table or (in_table and bool(line))
        assigned = ASSIGNMENT.match(line)
        is_key = assigned and (in_table or get_close_matches(assigned[1].casefold(), KEYS, cutoff=0.85))
        lines.append(line if depth > 0 or opens_table or is_key else "")
        unquoted = re.sub(r"\"[^\"]*\"|'[^']*'|#.*", "", lines[-1])
        depth += unquoted.count("[") - unquoted.count("]")
    return "\n".join(lines)
