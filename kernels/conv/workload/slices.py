"""What dense text and COO share: lines of integers, and labels that arrange 2-D slices into channels and filters."""

import re
from array import array
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

from kernel_ladder import InputError

MAX_FILE_BYTES = 256 << 20
MAX_LINE = 16 << 20
MAX_VALUES = 1 << 27
MAX_LABEL_LINES = 100  # in a row: a title and two labels need far fewer
NUMBER_STARTS = "0123456789+-"  # a line that starts otherwise is a label
INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
NUMBER_IN_LABEL = re.compile(r"[0-9]{1,9}")

Line = tuple[int, str]  # its number, and its text with no space at either end


def numbered_lines(path: Path, file: TextIO) -> Iterator[Line]:
    """The lines that are not blank."""
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise InputError(f"{path}, line {number}: is longer than the limit of {MAX_LINE:,} characters")
        if text := line.strip():
            yield number, text


def split_fields(text: str) -> list[str]:
    """Fixed-width fields can touch, as in `-4-100`."""
    return text.replace("-", " -").split()


def quote(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}…")


class Slices:
    """Follows the labels of one file, and checks that its slices make a whole array.

    Labels may be any text. A filter starts where a second label comes before a channel's, or where the first of a
    label's two numbers changes. Numbers in labels must count up, so that a lost or repeated slice is noticed.
    """

    def __init__(self, path: Path, of_filters: bool) -> None:
        self.path, self.of_filters = path, of_filters
        self.count = 0
        self.waiting: list[Line] = []  # labels that no slice has followed yet
        self._channels = 0  # of each filter, once the first has ended
        self._filter_start = self._filter_line = 0
        self._filter_number: int | None = None
        self._channel_number: int | None = None
        self._first_channel_number: int | None = None

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    def append_integers(self, target: "array[int]", line: int, fields: list[str]) -> None:
        """`target` holds int16."""
        try:
            if "_" not in "".join(fields):
                target.extend(map(int, fields))
                return
        except (ValueError, OverflowError):
            pass
        bad = next(field for field in fields if not (INTEGER.fullmatch(field) and -32768 <= int(field) <= 32767))
        raise self.error(line, f"expected an integer from -32768 to 32767, but found {quote(bad)}")

    def label(self, line: int, text: str) -> None:
        self.waiting.append((line, text))
        if len(self.waiting) > MAX_LABEL_LINES:
            raise self.error(self.waiting[0][0], "no numbers follow; this is neither dense text nor COO")

    def begin(self, line: int) -> int:
        """Start a slice at `line`, under the labels that wait. Returns the line of its own label."""
        labels, self.waiting = self.waiting, []
        if not labels:
            raise self.error(line, "expected a label, such as FM0 or channel-0, before the numbers")
        if self.count and len(labels) > 1 + self.of_filters:
            hint = "" if self.of_filters else "; if this file holds filters, give it as `filters`"
            raise self.error(labels[0][0], f"no numbers follow the label {quote(labels[0][1])}{hint}")
        line, text = labels[-1]
        numbers: list[int | None] = [int(digits) for digits in NUMBER_IN_LABEL.findall(text)]
        *outer, channel = numbers or [None]
        filter_ = outer[-1] if outer else None
        starts_filter = len(labels) > 1 or not self.count or (filter_ is not None and filter_ != self._filter_number)
        if starts_filter:
            if filter_ is None and len(labels) > 1:
                filter_ = next(map(int, reversed(NUMBER_IN_LABEL.findall(labels[-2][1]))), None)
            self._begin_filter(labels[-2:][0][0] if self.count else line, filter_)
        if not self.count:
            self._first_channel_number = channel
        elif not (starts_filter and channel == self._first_channel_number):
            self._require_next(line, "channel", self._channel_number, channel)
        self._channel_number = channel
        self.count += 1
        return line

    def shape(self, height: int, width: int) -> tuple[int, ...]:
        """The whole array's shape, at the end of the file."""
        self._end_filter()
        if self.count * height * width > MAX_VALUES:
            raise InputError(
                f"{self.path}: {self.count:,} slices of {height}×{width} are over the limit of {MAX_VALUES:,} values"
            )
        return (
            (self.count // self._channels, self._channels, height, width)
            if self.of_filters
            else (self.count, height, width)
        )

    def require_complete(self) -> None:
        if self.waiting:
            line, text = self.waiting[-1]
            raise self.error(
                line, f"no numbers follow {quote(text)}; the file is cut off, or is neither dense text nor COO"
            )
        if not self.count:
            raise InputError(f"{self.path}: is empty")

    def _begin_filter(self, line: int, number: int | None) -> None:
        if self.count:
            if not self.of_filters:
                raise self.error(line, "a second filter starts here; give this file as `filters`, not as `input`")
            self._end_filter()
            self._require_next(line, "filter", self._filter_number, number)
        self._filter_start, self._filter_line, self._filter_number = self.count, line, number

    def _end_filter(self) -> None:
        channels = self.count - self._filter_start
        self._channels = self._channels or channels
        if channels != self._channels:
            raise self.error(
                self._filter_line, f"this filter has {channels} channels, but the first has {self._channels}"
            )

    def _require_next(self, line: int, what: str, previous: int | None, number: int | None) -> None:
        if previous is not None and number is not None and number != previous + 1:
            raise self.error(line, f"expected {what} {previous + 1}, but the label says {number}")
