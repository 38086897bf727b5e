"""A variant's launches for one shape on one GPU, run on PyTorch's memory and current stream."""

import os
import sys
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from kernel_ladder.arrays import Layout
from kernel_ladder.backends.extras import require_extra
from kernel_ladder.config import Config, load_config
from kernel_ladder.errors import InputError, Unsupported
from kernel_ladder.variant import Variant
from kernel_ladder.variant.solve import load_host
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.variant.tuning import tuned

ON_THE_HOST = ("pack", "pack_constants")


def operator_config(changes: Mapping[str, Any] | None = None, workloads: tuple[str, ...] = ()) -> Config:
    """A model runs in any folder, so its builds go to the user's own cache."""
    cache_dir = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernel-ladder"
    return load_config({"cache_dir": str(cache_dir)}, changes or {}, workloads=workloads)


def require_dense_cuda(taker: str, tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or not tensor.is_contiguous():
        raise ValueError(f"{taker} takes a dense, contiguous tensor and makes no copy; call .contiguous() first")
    if tensor.device.type != "cuda":
        raise ValueError(f"{taker} takes a CUDA tensor, but this one is on {tensor.device}; call .cuda() first")


class Plan:
    def __init__(self, device: torch.device, replay: Any, types: dict[str, dict[str, str]]) -> None:
        self._device, self._index, self._replay = device, device.index, replay
        self.input_types, self.output_types = (
            {name: getattr(torch, dtype) for name, dtype in types[role].items()} for role in ("input", "output")
        )

    def run(self, addresses: list[int]) -> None:
        """Queue the work, given where the workload's inputs and then its outputs are."""
        replay = self._replay
        if replay.workspace_bytes:  # The allocator hands it out again only to later work on this stream.
            workspace = torch.empty(replay.workspace_bytes, dtype=torch.uint8, device=self._device)
            addresses.append(workspace.data_ptr())
        # torch.cuda.current_stream() would take as long as the launch.
        replay.run(addresses, torch._C._cuda_getCurrentRawStream(self._index))


class Planner:
    def __init__(self, spec: VariantSpec, config: Config) -> None:
        if spec.backend != "cuda":
            raise InputError(f"only a CUDA variant can be an operator, and {spec.name} is written for {spec.backend}")
        # A `solve` launches on its default stream. Only the per-thread one can join a graph's capture.
        self._spec = spec if spec.host_file else replace(spec, flags=[*spec.flags, "--default-stream=per-thread"])
        self._config, self._lock = config, threading.Lock()
        self._gpus: dict[int, Any] = {}

    def plan(self, device: torch.device, shape: Mapping[str, Any], inputs: Layout, outputs: Layout) -> Plan:
        require_extra("cuda.bindings", "cuda-bindings", "gpu")
        from kernel_ladder.operators.recording import Gpu, Recorder
        from kernel_ladder.operators.replay import Replay

        with self._lock:
            if device.index not in self._gpus:
                self._gpus[device.index] = Gpu(device.index, self._config)
            gpu = self._gpus[device.index]
            with gpu.current():
                recorder = Recorder(gpu, tuned(self._spec, gpu.name, self._config, shape))
                variant = self._host(recorder, shape, inputs, outputs)
                # An operator's constants may change from call to call like any input.
                for step in (variant.setup, variant.prepare_constants, variant.prepare, variant.compute):
                    step()
            if missing := [name for name in outputs if name not in variant.outputs]:
                raise Unsupported(f"{self._spec.name} never asked for the output {missing[0]!r}")
            given = [*map(variant.inputs.get, inputs), *map(variant.outputs.get, outputs)]
            types = {
                role: {name: buffers[name].dtype.name if name in buffers else own for name, (_, own) in layout.items()}
                for role, layout, buffers in (("input", inputs, variant.inputs), ("output", outputs, variant.outputs))
            }
            return Plan(device, Replay(recorder, given), types)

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
