"""The ways in which the emulator declines or ends a run."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernel_ladder.emulator.findings import Finding

# Values of cudaError_t.
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONFIGURATION, INVALID_SYMBOL = 1, 2, 9, 13
INVALID_HANDLE, COOPERATIVE_LAUNCH_TOO_LARGE, CAPTURE_UNSUPPORTED = 400, 720, 900


class Refusal(Exception):
    """The program needs something that the emulator lacks. That says nothing of whether the program is right."""

    def __init__(self, feature: str, place: str = "") -> None:
        super().__init__(feature, place)
        self.feature, self.place = feature, place

    def __str__(self) -> str:
        return f"{self.place}: " * bool(self.place) + f"the emulator does not support {self.feature}"


class CudaError(Exception):
    """A call that CUDA would reject too, with the `code` that its runtime would return."""

    def __init__(self, message: str, code: int = INVALID_VALUE) -> None:
        super().__init__(message)
        self.code = code


class KernelStopped(Exception):
    """A kernel could not go on: it hung, trapped or ran out of time. The finding is also the last of `findings`."""

    def __init__(self, finding: "Finding") -> None:
        super().__init__(finding)
        self.finding = finding
