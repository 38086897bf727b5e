"""Which locks a measurement holds at each step, and running many side by side. docs/batches.md has the rules."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, cast
from weakref import WeakSet

from kernel_ladder.arrays import ceil_div
from kernel_ladder.backends.cpu import usable_cores
from kernel_ladder.backends.cuda.cards import Gpu, visible_gpus
from kernel_ladder.locks import CORES, ROOM, Lock, Mode, running, waiting
from kernel_ladder.reads import unwatched

if TYPE_CHECKING:
    from kernel_ladder.measure.worker import Worker

STOP_PATIENCE_S = 5
WAVE_PATIENCE_S = 1  # that a timing on a GPU waits for the rest of its wave. One on the CPU would leave cores idle.
Stage = Literal["compiling", "on device"]
Item = TypeVar("Item")
Value = TypeVar("Value")
_thread = threading.local()


class Stopped(BaseException):
    """Ends a measurement whose batch nobody is waiting for any more."""


class Turns:
    """One call of `Engine.measure`. Its locks are always taken in one order: the room, the cores, and the GPUs.

    `gpus` are those that its variants may run on, and `references_gpu` is the one that this process itself uses.
    """

    def __init__(self, is_exclusive: bool, gpus: Sequence[Gpu], references_gpu: Gpu | None, is_alone: bool) -> None:
        self._lock = lambda name: Lock(name, is_exclusive)
        self.is_alone, self._batch = is_alone, cast("_Batch | None", getattr(_thread, "batch", None))
        self.workers: WeakSet[Worker] = WeakSet()
        self.lends_gpu = False
        self._room, self._cores, self._held = self._lock(ROOM), self._lock(CORES), ExitStack()
        # The references' GPU is left to them where there are others: its timings would stop every check.
        self._choices, self._references_gpu = [gpu for gpu in gpus if gpu != references_gpu] or gpus, references_gpu
        self.gpu: Gpu | None = None
        self._gpus: dict[Gpu, Lock] = {}
        self._looked_at = monotonic()
        self._place: threading.Semaphore | None = None
        self._aside, self._awaited_at = threading.Lock(), math.inf

    @property
    def in_batch(self) -> bool:
        return self._batch is not None

    @property
    def has_neighbours(self) -> bool:
        return not self.is_alone and (self.in_batch or self._room.sharers() > 1)

    @property
    def gpu_share(self) -> float:
        """Processes that run on one GPU at once get slices of its time."""
        lock = self.gpu and self._gpus[self.gpu]
        return 1 / max(1, lock.sharers()) if lock and lock.mode == "shared" else 1

    def work(self, on_gpu: bool = False) -> None:
        """For all that is not timed, which runs beside others' work."""
        self.lends_gpu = False
        self._wait_while_aside()
        self._take("shared", "shared" if on_gpu else "free")

    def enter(self, stage: Stage | None) -> None:
        """In a batch on a GPU, wait for a place in this stage. So the next wave compiles while this one is timed."""
        wanted = self._batch.places[stage] if self._batch and self.gpu and stage else None
        if wanted is self._place:
            return
        if self._place:
            self._place.release()
        self._place = None
        if wanted and not wanted.acquire(blocking=False):
            self.rest()
            self._take("free", "free")
            with waiting():
                wanted.acquire()
        self._place = wanted

    def use_gpu(self) -> None:
        self.enter("on device")
        self.work(on_gpu=True)

    def time(self, on_gpu: bool) -> None:
        """A GPU's timing has that GPU to itself, and any other has the machine."""
        self.rest()
        self._take("shared", "exclusive") if on_gpu and self.gpu else self._take("exclusive", "free")

    def before_closing_context(self) -> None:
        """That would slow another's timing too."""
        if self.lends_gpu:
            self.before_request()
        elif self._cores.mode == "shared" and self.gpu and self._gpus[self.gpu].mode == "free":
            self.work(on_gpu=True)

    def rest(self) -> None:
        """Before a wait in which others are timed, so that no thread of a variant's runs on."""
        for worker in list(self.workers):
            worker.pause()

    def before_request(self, uses_gpu: bool = True) -> None:
        self._wait_while_aside()
        if self.lends_gpu:
            self._take("shared", "exclusive" if uses_gpu else "queued")
        self.step_aside()
        if self._batch and self._batch.is_stopped:
            raise Stopped

    def after_request(self) -> None:
        if self._batch and self._batch.is_stopped:  # Its worker was killed, which says nothing of the variant.
            raise Stopped
        if self.lends_gpu:
            self._take("shared", "queued")

    def lend_gpu(self) -> None:
        """Between a timing's requests, so that another job can time while this one loads inputs or compares."""
        self.lends_gpu = self._cores.mode == "shared" and not self._references_gpu

    def stop_lending(self) -> bool:
        """Keep the GPU from here on. Returns whether it was being lent."""
        self.before_request()
        was_lending, self.lends_gpu = self.lends_gpu, False
        return was_lending

    def step_aside(self) -> None:
        """Pause for timings that have waited long enough, so that a hang or a slow build holds up no other."""
        if monotonic() - self._looked_at < WAVE_PATIENCE_S / 20:
            return
        self._looked_at = monotonic()
        modes = {lock: lock.mode for lock in (self._cores, *self._gpus.values()) if lock.mode != "free"}
        if set(modes.values()) != {"shared"} or not any(lock.is_awaited() for lock in modes):
            return
        self._awaited_at = min(self._awaited_at, monotonic())
        if monotonic() - self._awaited_at < WAVE_PATIENCE_S and not self._cores.is_awaited():
            return
        with running():
            on_gpu = self.gpu is not None and self._gpus[self.gpu].mode == "shared"
            if self._aside.locked() or (on_gpu and any(worker.may_be_on_gpu for worker in self.workers)):
                return  # A kernel cannot be paused.
            with self._aside:
                is_for_cores = self._cores.is_awaited()
                paused = [worker for worker in self.workers if worker.pause(with_compilers=is_for_cores)]
                self._take("free" if is_for_cores else "shared", "free", with_references=False)
                self._take("shared", "shared" if on_gpu else "free")
                for worker in paused:
                    worker.resume()

    @contextmanager
    def context(self, gpu: Gpu | None = None, holder: str = "") -> Iterator[None]:
        """Count a process of ours that has opened the GPU, so that no timing takes it for another program."""
        gpu = gpu or self.gpu
        with self._lock(f"{gpu.name}-contexts").held("shared", holder) if gpu else ExitStack():
            yield

    def own_contexts(self) -> int:
        return self._lock(f"{self.gpu.name}-contexts").sharers() if self.gpu else 0

    def count_this_process(self) -> None:
        """It has a context too after a PyTorch reference, or in the user's notebook."""
        if self._gpus and "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
            self._held.enter_context(self.context(visible_gpus()[0], str(os.getpid())))

    def __enter__(self) -> Self:
        with self._held:
            self._held.enter_context(self._room.held("exclusive" if self.is_alone else "shared"))
            if claims := {gpu: self._lock(f"{gpu.name}-users") for gpu in self._choices}:
                self.gpu = min(claims, key=lambda gpu: claims[gpu].sharers())
                self._held.enter_context(claims[self.gpu].held("shared"))
            self._gpus = {gpu: self._lock(gpu.name) for gpu in (self._references_gpu, self.gpu) if gpu}
            self._held.callback(self._take, "free", "free")
            self._held.callback(self.enter, None)
            self.work()
            self._held = self._held.pop_all()
        if self._batch:
            self._batch.turns.add(self)
        return self

    def __exit__(self, *details: object) -> None:
        with self._held:
            for worker in list(self.workers):  # left by an interrupt
                worker.close(patient=False)

    def _wait_while_aside(self) -> None:
        """For a second thread of the same measurement."""
        while self._aside.locked():
            with waiting(), self._aside:
                pass

    def _take(self, cores: Mode, gpu: Mode, with_references: bool = True) -> None:
        self._awaited_at = math.inf
        wanted: dict[Lock, Mode] = {self._cores: cores}
        for card, lock in self._gpus.items():
            mode = gpu if card == self.gpu else "free"
            is_referenced = with_references and card == self._references_gpu and cores == "shared"
            wanted[lock] = "shared" if is_referenced and mode == "free" else mode
        locks = list(wanted)
        first = next((place for place, lock in enumerate(locks) if lock.mode != wanted[lock]), len(locks))
        for lock in locks[first + 1 :]:
            lock.take("free")
        for lock in locks[first:]:
            lock.take(wanted[lock])


class _Batch:
    def __init__(self, jobs: int) -> None:
        # Compilers get half of the cores, each variant with its sanitizer's, so a timing is never short of one.
        counts = {"compiling": max(2, usable_cores() // 2), "on device": ceil_div(jobs, 2)}
        self.places = {stage: threading.Semaphore(count) for stage, count in counts.items()}
        self.is_stopped = False
        self.turns: WeakSet[Turns] = WeakSet()
        self.busy: set[threading.Thread] = set()

    def stop(self) -> None:
        with running():
            self.is_stopped = True
            for worker in [worker for turns in self.turns for worker in turns.workers]:
                worker.kill()
        deadline = monotonic() + STOP_PATIENCE_S  # One may be waiting for another run's lock. It then ends by itself.
        with waiting():
            for thread in list(self.busy):
                thread.join(max(0.0, deadline - monotonic()))


def side_by_side(work: Callable[[Item], Value], items: Iterable[Item], jobs: int) -> Iterator[tuple[Item, Value]]:
    """Each item with its value, as soon as it has one. Only `jobs` items are in hand at once, however many come.

    An error in `work` ends them all, and is raised here. `items` may block, as a pipe does.
    """
    batch, left, taking = _Batch(jobs), iter(items), threading.Lock()
    ended: SimpleQueue[Any] = SimpleQueue()
    free_places = threading.Semaphore(jobs)

    def serve() -> None:
        _thread.batch = batch
        try:
            with unwatched(), suppress(StopIteration):
                while free_places.acquire() and not batch.is_stopped:
                    with taking:
                        item = next(left)
                    batch.busy.add(threading.current_thread())
                    with running():
                        if not batch.is_stopped:
                            ended.put((item, work(item)))
                    batch.busy.remove(threading.current_thread())
            ended.put(None)
        except BaseException as error:
            ended.put(error)
        free_places.release()

    for _ in range(jobs):  # Daemons, since one may be reading a pipe that never ends.
        threading.Thread(target=serve, daemon=True).start()
    try:
        for _ in range(jobs):
            while True:
                with waiting():
                    outcome = ended.get()
                if isinstance(outcome, BaseException):
                    raise outcome
                if outcome is None:
                    break
                yield outcome
                free_places.release()
    finally:
        batch.stop()
        free_places.release(jobs)
