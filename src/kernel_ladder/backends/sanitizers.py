"""The sanitizers, and which of them a variant gets. A spec that names one as its `device` runs under it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from kernel_ladder.backends import EMULATOR, c_sanitizers, is_emulable, is_on_gpu
from kernel_ladder.backends.c_sanitizers import ADDRESS, THREAD
from kernel_ladder.backends.cuda import compute_sanitizer
from kernel_ladder.config import Config
from kernel_ladder.errors import WrongResult
from kernel_ladder.variant.spec import VariantSpec, source_texts


class Sanitizer(NamedTuple):
    """An emulator needs none of these: it raises what it finds."""

    tool: Callable[[], list[str]] | None = None  # the command that the worker runs under
    finding: Callable[[str, Mapping[str, str]], WrongResult | None] = lambda printed, sources: None
    explanation: Callable[[str], WrongResult | None] = lambda printed: None  # of a failure on a huge case
    remarks: Callable[[str], list[str]] = lambda printed: []
    guard_bytes: int = 0  # Unless it knows of them, guards would make a small overrun a legal access.
    spoils_unset_memory: bool = False
    is_quick: bool = False  # enough for shapes that are too large to emulate


SANITIZERS = {
    EMULATOR: Sanitizer(),
    ADDRESS: Sanitizer(
        finding=c_sanitizers.finding,
        explanation=c_sanitizers.overflow,
        remarks=c_sanitizers.undefined_behaviour,
        guard_bytes=1 << 16,
        spoils_unset_memory=True,
        is_quick=True,
    ),
    THREAD: Sanitizer(finding=c_sanitizers.finding),
    **{
        tool: Sanitizer(partial(compute_sanitizer.launcher, tool), compute_sanitizer.finding)
        for tool in compute_sanitizer.TOOLS
    },
}


def sanitizers_for(spec: VariantSpec, config: Config) -> tuple[list[str], list[str]]:
    """Those to run, and those to run if they cannot. A peer's kernels are a library's, and get none."""
    if spec.peer or spec.device == EMULATOR:
        return [], []
    if spec.backend == "c":
        return [ADDRESS, *[THREAD] * spec.parallel], []
    has_kernels = is_emulable(spec) or any("__global__" in text for text in source_texts(spec).values())
    on_card = list(compute_sanitizer.TOOLS) if is_on_gpu(spec) and (spec.source or has_kernels) else []
    return ([EMULATOR], on_card) if is_emulable(spec) and config.emulate is not False else (on_card, [])
