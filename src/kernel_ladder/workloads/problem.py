"""What a workload gives the harness: inputs, a reference answer, a check, and the work to be done."""

import inspect
from abc import ABC, abstractmethod
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar
from zipfile import BadZipFile

import numpy as np
import psutil

from kernel_ladder.errors import InputError
from kernel_ladder.files import atomic_path, content_key, file_sha256
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.host import Arrays, Layout

# A reference that takes less work than this is quicker to compute than to store.
CACHED_FLOPS = 1e9


class Problem(ABC):
    """A workload with its parameters set. It lives in the parent process and never touches a device.

    Inputs come in numbered draws of the same shapes. Draw 0 is the case itself; each later draw has
    another answer, so that a variant which remembers results gets it wrong.
    """

    Parameters: ClassVar[type]

    # A subclass's __init__ checks its parameters and sets these.
    shape: dict[str, Any]  # all that a variant learns, as plain JSON values
    outputs: Layout
    flops: float  # useful operations in one compute
    data_sha256: str | None = None  # of the files or dataset read, if any

    # For an iterated job: the rounds to check and score. Each round's outputs are the next one's inputs.
    iterated = False
    checkpoints: tuple[int, ...] = (1,)
    # For a probe: whether a variant that declines it must skip the case too.
    required = False
    # The draws whose `reference` a usual run's checks read. They are solved before anything is timed.
    solved_draws: tuple[int, ...] = (0,)

    def __init__(self, parameters: Any, config: Config) -> None:
        self.parameters, self.config = parameters, config
        self._references: dict[int, Arrays] = {}

    @abstractmethod
    def inputs(self, draw: int) -> Arrays:
        """The same arrays every time for the same draw and seed."""

    @abstractmethod
    def solve(self, draw: int) -> Arrays:
        """The float64 or integer answer, with whatever else `check` needs. Read it through `reference`."""

    @abstractmethod
    def check(self, draw: int, outputs: Arrays, precision: str, round_: int = 1) -> float:
        """Return the error, or raise `WrongResult`. The outputs' names and shapes are right already."""

    @abstractmethod
    def least_bytes(self, precision: str) -> float:
        """The fewest bytes that one compute can move through the device's memory."""

    def probes(self) -> list["Problem"]:
        """Small problems of the same kind that a variant must get right, or decline, before it is timed."""
        return []

    def score(self, outputs: Arrays) -> dict[str, float]:
        """How good the answer is for its purpose, such as `accuracy`, `correct`, `count` and `loss`."""
        return {}

    @property
    def dense_flops(self) -> float:
        """The operations of a variant that skips no zeros. Only time budgets use it."""
        return self.flops

    @property
    def is_slow_to_solve(self) -> bool:
        return self.dense_flops >= CACHED_FLOPS

    @property
    def key(self) -> str:
        """The same for problems that ask the same thing."""
        return content_key(type(self).__name__, asdict(self.parameters), self.shape, self.data_sha256)

    def describe(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.shape.items())

    def rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.config["seed"], *stream])

    def require(self, holds: bool, message: str) -> None:
        if not holds:
            raise InputError(f"{self.workload()}: {message}")

    def require_memory(self, nbytes: float) -> None:
        """Refuse a case before allocating it. `nbytes` covers inputs, outputs and the reference."""
        total = psutil.virtual_memory().total
        self.require(
            nbytes <= total / 2,
            f"the case needs {nbytes / 1e9:.3g} GB; the limit is half of this machine's {total / 1e9:.0f} GB",
        )

    def reference(self, draw: int) -> Arrays:
        """`solve`, computed once for all variants unless the config's `cache_references` is off."""
        if draw not in self._references:
            worth_storing = self.is_slow_to_solve and self.config.get("cache_references", True)
            self._references[draw] = self._stored(draw) if worth_storing else self.solve(draw)
        return self._references[draw]

    @classmethod
    def workload(cls) -> str:
        return cls.__module__.split(".")[2]

    @classmethod
    def source_files(cls) -> list[Path]:
        """The workload's module, or every module of its package."""
        path = Path(inspect.getfile(cls))
        return [path] if path.parent == Path(__file__).parent else sorted(path.parent.glob("*.py"))

    def _stored(self, draw: int) -> Arrays:
        code = [file_sha256(path) for path in self.source_files()]
        key = content_key(code, self.key, self.config["seed"], draw)
        path = Path(self.config["cache_dir"]) / "reference" / f"{key[:24]}.npz"
        try:
            with np.load(path) as stored:
                return dict(stored)
        except (FileNotFoundError, BadZipFile, EOFError, ValueError):
            answer: dict[str, Any] = self.solve(draw)
        with atomic_path(path) as partial:
            np.savez(partial, **answer)
        return answer
