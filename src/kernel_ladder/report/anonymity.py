"""Taking user names, host names and local paths out of what is published."""

import getpass
import json
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from pygments.token import Comment, String

from kernel_ladder.paths import ROOT
from kernel_ladder.report.sources import stretches
from kernel_ladder.spec.cases import SECTIONS, list_cases
from kernel_ladder.spec.config import load_config
from kernel_ladder.spec.ladders import workload_names
from kernel_ladder.spec.variants import list_variants

# These name nobody, and are ordinary words in source code.
COMMON_NAMES = {"root", "user", "admin", "ubuntu", "runner", "localhost", "host", "cpu", "gpu", "cuda", "test"}
# Fields that the harness fills from a fixed vocabulary or from the hardware.
FIXED_FIELDS = {"backend", "precision", "status", "kind", "created", "device", "device_kind"}
WORD = r"""[^\s/\\'"`:;,()\[\]<>*]+"""
# Up to four more words belong to a folder's name if a slash follows them, unless it is the slash of a rate.
FOLDER = rf"{WORD}(?:(?: +\(?|'){WORD}\)?){{1,4}}(?=[/\\](?!s\b)[^\s/*])"
PART = rf"/(?:{FOLDER}|{WORD})"
WINDOWS_PATH = rf"\b[A-Za-z]:(?:(?:\\{{1,2}}|/)(?:{FOLDER}|{WORD})){{2,}}"
# Not after a word, as in GB/s, unless that word is a compiler's -I or -L.
PATH_START = r"(?:(?<![\w./)\]*<])|(?<=-[IL])|(?<=file://)|(?<=/\*)|(?<=[^:/]//)|(?<=^//))"
HOME = r"/(?:home|Users)/([\w.-]+)"
QUOTED = r"""(?<=['"])~?/[\w.][^'"\n]*/[^'"/\n]+/?(?=['"])|(?<=include <)/[^>\n]+"""


class Anonymiser:
    """A path keeps only its last part, and the names become USER and HOST."""

    def __init__(self, documents: Iterable[dict[str, Any]]) -> None:
        documents = list(documents)
        defaults = load_config()
        workloads = workload_names(defaults)
        self._shipped = {spec.name for spec in list_variants(defaults)} | {*workloads, *_texts(defaults)}
        self._shipped |= {
            case.name for name in workloads for section in SECTIONS for case in list_cases(defaults, name, section)
        }

        # The paths that a run was given are known whole, so they are found even if they are relative.
        given = {text for document in documents for text in _texts(_settings(document)) if "/" in text}
        folders = {str(Path.home()), str(Path.cwd()), str(ROOT)}
        known = {path.rstrip("/") for path in (given - self._shipped) | folders} - {"", ".", ".."}
        literals = [re.escape(path) + r"(?![\w-])" for path in sorted(known, key=len, reverse=True)]
        # In code a slash is a division, so only the paths above, homes and quoted paths count there.
        code = rf"{QUOTED}|{PATH_START}(?:{'|'.join([*literals, HOME])})(?:{PART})*|{WINDOWS_PATH}"
        self._in_code = re.compile(code)
        # In a comment one slash may still be a division, and a relative path is the project's own.
        self._in_comment = re.compile(rf"{code}|{PATH_START}(?:~[\w-]*(?:{PART})+|(?=/[^\W\d])(?:{PART}){{2,}})")
        self._in_text = re.compile(rf"{code}|{PATH_START}(?:~[\w-]*|\.\.?)?(?:{PART})+")

        # A home folder tells the user's name even in records that come from another machine.
        users = set(re.findall(HOME, json.dumps(documents, ensure_ascii=False)))
        with suppress(KeyError, OSError):  # A container's user may have no name.
            users.add(getpass.getuser())
        host = socket.gethostname()
        self._names = [(_word_pattern({host, host.partition(".")[0]}), "HOST"), (_word_pattern(users), "USER")]

    def clean(self, value: Any, field: str = "") -> Any:
        """A copy of a JSON value."""
        if isinstance(value, list | tuple):
            return [self.clean(item, field) for item in value]
        if isinstance(value, dict) and field == "sources":
            return {self._text(name, self._in_code): self._source(name, text) for name, text in value.items()}
        if isinstance(value, dict):
            return {key: self.clean(item, key) for key, item in value.items()}
        if not isinstance(value, str) or field in FIXED_FIELDS or value in self._shipped:
            return value
        return self._text(value, self._in_text)

    def _source(self, name: str, text: str) -> str:
        if self._in_comment.search(text):
            parts = stretches(
                text, name, lambda token: token in String or (token in Comment and token != Comment.Preproc)
            )
            text = "".join(self._in_comment.sub(_last_part, part) if is_prose else part for is_prose, part in parts)
        return self._text(text, self._in_code)

    def _text(self, text: str, paths: re.Pattern[str]) -> str:
        text = paths.sub(_last_part, text)
        for pattern, stand_in in self._names:
            text = pattern.sub(stand_in, text)
        return text


def _last_part(path: re.Match[str]) -> str:
    """Windows' rules take either kind of slash."""
    return "URL" if "://" in path[0] else PureWindowsPath(path[0]).name


def _word_pattern(names: set[str]) -> re.Pattern[str]:
    telling = sorted((name for name in names if len(name) > 1 and name.lower() not in COMMON_NAMES), key=len)
    return re.compile(
        rf"(?<![^\W_])(?:{'|'.join(map(re.escape, reversed(telling))) or '(?!)'})(?![^\W_])", re.IGNORECASE
    )


def _settings(document: dict[str, Any]) -> list[Any]:
    return [document.get("config"), *(result["parameters"] for result in document.get("results", []))]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
