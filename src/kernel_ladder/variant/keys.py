"""A variant's keys, in variant.toml or in a file's leading comment. docs/variants.md explains them."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from kernel_ladder.backends import BACKENDS
from kernel_ladder.documents import parse_toml
from kernel_ladder.errors import InputError, choose
from kernel_ladder.workload.precision import PRECISIONS

EXPECTED = {
    "capability": 'must look like "7.5", or "9.0a" for that one architecture, or "7.5, 9.0a" for both',
    "toolkit": 'must look like "12.4"',
    "tune": "must list the values to try",
}
PYTHON_COMMENT = re.compile(r'(?:\s*(?:#[^\n]*|""".*?"""))*', re.DOTALL)
C_COMMENT = re.compile(r"(?:\s*(?://[^\n]*|/\*.*?\*/))*", re.DOTALL)
COMMENT_MARKS = re.compile(r'^\s*(?:#+|//+|/\*+|\*+(?!/)|""")?\s*|\s*(?:\*+/|""")?\s*$')
ASSIGNMENT = re.compile(r"(\w+)(?:\.\w+)?\s*=")
# A key with a colon or nothing in place of its equals sign, and one value.
NEAR_MISS = re.compile(r"""["'`]?(\w+)["'`]?(?:\s*:=?\s*|\s+|\s*=\s*)(".*"|'.*'|\[.*\]|[\w.]+)[,;]?$""")
TABLES = ("[defines]", "[tune]")
TOML_HINT = '; keys are TOML, as in precision = "fp32"'


class Keys(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    workload: str | None = None
    backend: Annotated[str, AfterValidator(lambda name: choose("backend", name, BACKENDS))] | None = None
    precision: Annotated[str, AfterValidator(lambda name: choose("precision", name, PRECISIONS))] | None = None
    idea: str | None = None
    rung: int | None = None
    peer: bool | None = None
    host: str | None = None
    source: str | None = None
    pinned: bool | None = None
    parallel: bool | None = None
    jit: bool | None = None
    capability: Annotated[str, Field(pattern=r"^(\d+(\.\d+)?, *\d+\.\d+a|\d+(\.\d+)?a?)$")] | None = None
    toolkit: Annotated[str, Field(pattern=r"^\d+(\.\d+)?$")] | None = None
    nominal_gflops: float | None = None
    include: list[str] | None = None
    flags: list[str] | None = None
    defines: dict[str, Any] | None = None
    tune: dict[str, Annotated[list[Any], Field(min_length=1)]] | None = None


KEYS = list(Keys.model_fields)


def checked_keys(table: dict[str, Any]) -> dict[str, Any]:
    table = {choose("key", key, KEYS): value for key, value in table.items()}
    try:
        return Keys.model_validate(table).model_dump(exclude_none=True)
    except ValidationError as error:
        key, *inner = map(str, error.errors()[0]["loc"])
        name = f"[tune] {inner[0]}" if key == "tune" and inner else f"`{key}`"
        raise InputError(f"{name} {EXPECTED.get(key, f'cannot be {table[key]!r}')}") from None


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
    table = parse_toml(toml, str(path), TOML_HINT)
    keys: dict[str, Any] = {}
    for key, value in table.items():
        try:
            keys |= checked_keys({key: value})
        except InputError as error:
            lines = enumerate(toml.split("\n"), 1)
            number = next((number for number, line in lines if re.match(rf"\W*{re.escape(key)}\b", line)), 1)
            raise InputError(f"{path}: {error} (line {number})") from None
    return keys


def split_keys(text: str, suffix: str) -> tuple[str, str]:
    """A one-file variant's keys as TOML, and the file without them."""
    keys, lines = _keys_in_comment(text, suffix).split("\n"), text.split("\n")
    left = [(key, line.replace(key, "", 1).rstrip()) for key, line in zip(keys, lines, strict=False)]
    kept = [line for key, line in left if not key or line.strip() not in ("", "#", "//", "*")]
    return "".join(f"{key}\n" for key in keys if key), "\n".join([*kept, *lines[len(keys) :]])


def _keys_in_comment(text: str, suffix: str) -> str:
    """The leading comment as TOML, each line in its place. Prose, such as `output = softmax(x)`, is left blank."""
    comment = (PYTHON_COMMENT if suffix.lower() == ".py" else C_COMMENT).match(text)
    assert comment is not None
    lines, depth, in_table = [], 0, False
    for marked in comment[0].split("\n"):
        line = COMMENT_MARKS.sub("", marked)
        opens_table = line.endswith("]") and bool(get_close_matches(line.casefold(), TABLES, cutoff=0.85))
        in_table = opens_table or (in_table and bool(line))
        assigned = ASSIGNMENT.match(line)
        is_key = assigned and (in_table or get_close_matches(assigned[1].casefold(), KEYS, cutoff=0.85))
        lines.append(line if depth > 0 or opens_table or is_key or _is_near_miss(line) else "")
        unquoted = re.sub(r"\"[^\"]*\"|'[^']*'|#.*", "", lines[-1])
        depth += unquoted.count("[") - unquoted.count("]")
    return "\n".join(lines)


def _is_near_miss(line: str) -> bool:
    """Whether a line is meant as a key, as `precision: "fp16"` is. `Source: lecture` is prose."""
    found = NEAR_MISS.match(line)
    keys = get_close_matches(found[1].casefold(), KEYS, n=1, cutoff=0.85) if found else []
    if not (found and keys):
        return False
    names = {"precision": [*PRECISIONS], "backend": [*BACKENDS]}.get(keys[0], [])
    is_literal = re.fullmatch(r"""["'[].*|true|false|[\d.]+""", found[2]) is not None
    return found[2].casefold() in names or (is_literal and found[1].islower() and not line.startswith(f"{found[1]} "))
