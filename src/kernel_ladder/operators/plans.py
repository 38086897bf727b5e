"""A variant's work for one shape on one device, run on PyTorch's memory and current stream."""

import os
import sys
import threading
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from kernel_ladder.arrays import Layout, Strides
from kernel_ladder.backends.device import Buffer
from kernel_ladder.backends.extras import require_extra
from kernel_ladder.config import Config, load_config
from kernel_ladder.errors import InputError, Unsupported
from kernel_ladder.operators.constants import PreparedCache, StreamOrder
from kernel_ladder.operators.recording import Processor
from kernel_ladder.operators.replay import Replay, run_steps
from kernel_ladder.variant import Variant
from kernel_ladder.variant.solve import load_host
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.variant.tuning import tuned

ON_THE_HOST = ("pack", "pack_constants")
DEVICE_TYPES = {"cuda": "cuda", "c": "cpu"}  # by back end


def operator_config(changes: Mapping[str, Any] | None = None, workloads: tuple[str, ...] = ()) -> Config:
    """A model runs in any folder, so its builds go to the user's own cache."""
    cache_dir = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernel-ladder"
    return load_config({"cache_dir": str(cache_dir)}, changes or {}, workloads=workloads)


def require_dense(taker: str, tensor: torch.Tensor, device_type: str, is_strided: bool = False) -> None:
    if tensor.layout != torch.strided or not (is_strided or tensor.is_contiguous()):
        raise ValueError(f"{taker} takes a dense, contiguous tensor and makes no copy; call .contiguous() first")
    if tensor.device.type != device_type:
        raise ValueError(
            f"{taker} takes a {device_type.upper()} tensor, but this one is on {tensor.device}; "
            f"call .{device_type}() first"
        )


class DeviceState:
    """What a variant's plans on one device share."""

    def __init__(self, device: torch.device, config: Config) -> None:
        if device.type == "cuda":
            require_extra("cuda.bindings", "cuda-bindings", "gpu")
            from kernel_ladder.operators.cuda import Gpu
        self.processor = Gpu(config, device.index) if device.type == "cuda" else Processor(config)
        self.device, self.lock, self.order = device, threading.Lock(), StreamOrder(device)
        self.caches: dict[Hashable, PreparedCache] = {}


class Plan:
    def __init__(
        self, state: DeviceState, replay: Replay, cache: PreparedCache | None, inputs: Layout, outputs: Layout
    ) -> None:
        self._state, self._replay, self._cache, self.alignment = state, replay, cache, state.processor.alignment
        self.inputs, self.outputs = (
            {name: (tuple(shape), getattr(torch, dtype)) for name, (shape, dtype) in layout.items()}
            for layout in (inputs, outputs)
        )

    def run(self, inputs: Sequence[torch.Tensor], addresses: list[int]) -> None:
        """Queue the work, given where the workload's inputs and then its outputs are."""
        state, replay = self._state, self._replay
        processor = state.processor
        if not processor.is_current():  # Another GPU's context is, or none in a new thread.
            with processor.current():
                return self.run(inputs, addresses)
        stream = processor.stream()
        # Each call has its own. The allocator hands it out again only to later work on this stream.
        workspace = self._allocate(replay.workspace_bytes) if replay.workspace_bytes else None
        addresses.append(0 if workspace is None else workspace.data_ptr())
        with state.lock:
            if processor.has_variables and stream is not state.order.stream and not processor.is_capturing(stream):
                state.order.switch_to(stream)
            if self._cache:
                constants = [inputs[index] for index in replay.sources]
                kept, constants_state = self._cache.find(constants, stream, processor.is_capturing(stream))
                if kept is None:
                    memory = self._allocate(replay.kept_bytes)
                    addresses.append(memory.data_ptr())
                    run_steps(replay.once, addresses, stream)
                else:
                    addresses.append(kept.address)
                    if constants_state is not None:
                        run_steps(replay.once, addresses, stream)
                        kept.state = constants_state
            run_steps(replay.each, addresses, stream)

    def _allocate(self, nbytes: int) -> torch.Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=self._state.device)


class Planner:
    def __init__(
        self, spec: VariantSpec, config: Config, constants: Collection[str] = (), is_frozen: bool = False
    ) -> None:
        if spec.backend not in DEVICE_TYPES:
            raise InputError(
                f"only a CUDA or C variant can be an operator, and {spec.name} is written for {spec.backend}"
            )
        self.device_type = DEVICE_TYPES[spec.backend]
        self._spec, self._config, self._constants, self._is_frozen = spec, config, constants, is_frozen
        self._lock = threading.Lock()
        self._states: dict[torch.device, DeviceState] = {}

    def plan(
        self, device: torch.device, shape: Mapping[str, Any], inputs: Layout, outputs: Layout, strides: Strides
    ) -> Plan:
        with self._lock:
            state = self._states[device] = self._states.get(device) or DeviceState(device, self._config)
            with state.processor.current():
                recorder = state.processor.recorder(tuned(self._spec, state.processor.name, self._config, shape))
                variant = self._host(recorder, shape, inputs, outputs)
                variant.strides = strides
                once = recorder.record(variant.setup, variant.prepare_constants)
                prepare = recorder.record(variant.prepare, partial(_copy_updated, variant))
                stages = once, prepare, recorder.record(variant.compute)
            if missing := [name for name in outputs if name not in variant.outputs]:
                raise Unsupported(f"{self._spec.name} never asked for the output {missing[0]!r}")
            given = [*map(variant.inputs.get, inputs), *map(variant.outputs.get, outputs)]
            replay, cache = Replay(recorder, given, self._constants, stages), None
            if replay.kept_bytes:
                cache = state.caches.setdefault(
                    replay.preparation, PreparedCache(device, replay.kept_bytes, self._is_frozen)
                )
            return Plan(state, replay, cache, _as_asked(inputs, variant.inputs), _as_asked(outputs, variant.outputs))

    @cached_property
    def _host(self) -> type[Variant]:
        path = list(sys.path)
        try:
            host = load_host(self._spec)
        finally:
            sys.path[:] = path  # This is the user's process.
        for stage in ON_THE_HOST:
            if getattr(host, stage) is not getattr(Variant, stage):
                raise Unsupported(
                    f"{self._spec.name} cannot be an operator: its {stage}() needs the inputs on the host"
                )
        return host


def _copy_updated(variant: Variant) -> None:
    """An operator changes no input, so a variant that works in place does that on a copy, which is the output."""
    for name, buffer in variant.updated.items():
        if buffer.strided and not torch.empty_strided(*buffer.strided, device="meta").is_contiguous():
            raise ValueError(f"{name} is updated in place, so it must be contiguous; call .contiguous() first")
        buffer.copy_from(variant.inputs[name])


def _as_asked(layout: Layout, buffers: Mapping[str, Buffer]) -> Layout:
    """With the types that the variant asked for."""
    return {
        name: (shape, buffers[name].dtype.name if name in buffers else own) for name, (shape, own) in layout.items()
    }
