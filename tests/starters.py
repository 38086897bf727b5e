"""A user's variant folder, as `kernel-ladder new` writes it, with edits."""

from support import REPOSITORY, quick_config

from kernel_ladder.files import write_text
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.variant.starter import starter_files

C_WITH_HOST = REPOSITORY / "tests/authoring/released/copied_c"


def write_starter(folder, *edits, rung=C_WITH_HOST):
    """A copy of a variant of gemm. Each edit is (file name, old text, new text); no old text appends."""
    files = starter_files(find_variant(quick_config(), "gemm", rung))
    for name, old, new in edits:
        assert old in files.setdefault(name, ""), f"{name} has no {old!r}"
        files[name] = files[name].replace(old, new) if old else files[name] + new
    for name, text in files.items():
        write_text(folder / name, text)
    return folder
