"""Writing into a folder that a person may have edited."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from kernel_ladder.files import atomic_path
from kernel_ladder.report.text import first_few, printable

WRITTEN, EARLIER = ".written", "earlier"


class Outputs:
    """Each file is also kept as it was generated, under WRITTEN, which tells a person's edits from ours."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.names = folder, set[str]()
        self.messages: list[str] = []  # printed at the end
        self.copied: list[str] = []
        stamp = datetime.now().strftime("%Y-%m-%d_%H.%M.%S")
        places = (folder / EARLIER / f"{stamp}{'+' * number}" for number in count())
        self.copies = next(place for place in places if not place.exists())

    def present(self, name: str) -> bytes | None:
        return path.read_bytes() if (path := self.folder / name).is_file() else None

    def generated(self, name: str) -> bytes | None:
        return self.present(f"{WRITTEN}/{name}")

    def write(self, name: str, content: str | bytes) -> None:
        """Edits stay if we have nothing new, or if they only surround our text. Otherwise they go to a copy."""
        new = content.encode() if isinstance(content, str) else content
        present, last, merged = self.present(name), self.generated(name), new
        if present is not None and present not in (last, new):
            before, ours, after = present.replace(b"\r\n", b"\n").partition(last) if last else (b"", b"", b"")
            if ours or last == new:
                merged = present if last == new else before + new + after
                self.messages.append(f"Kept your edits to {self.folder / name}.")
            else:
                self.keep_copy(name)
        self.replace(name, merged, new)

    def replace(self, name: str, merged: bytes, generated: bytes) -> None:
        self.names.add(name)
        for place, content in ((name, merged), (f"{WRITTEN}/{name}", generated)):
            if content != self.present(place):
                with atomic_path(self.folder / place) as partial:
                    partial.write_bytes(content)

    def keep_copy(self, name: str) -> None:
        with atomic_path(self.copies / name) as partial:
            shutil.copy2(self.folder / name, partial)
        self.copied.append(name)

    def move_aside(self, name: str) -> None:
        if (self.folder / name).is_file():
            self.keep_copy(name)
        for place in (name, f"{WRITTEN}/{name}"):
            (self.folder / place).unlink(missing_ok=True)

    def generated_names(self, under: str) -> set[str]:
        files = (path for path in (self.folder / WRITTEN / under).rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder / WRITTEN)) for path in files}


@contextmanager
def writing_to(folder: Path) -> Iterator[Outputs]:
    """It says what became of anything that was there, even if the writing then fails."""
    outputs = Outputs(folder)
    try:
        yield outputs
    finally:
        if outputs.copied:
            outputs.messages.append(
                f"Replaced or removed {first_few(outputs.copied, 6)}. Copies are in {outputs.copies}."
            )
        for message in outputs.messages:
            print(printable(message))
