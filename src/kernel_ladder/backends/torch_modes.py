"""Modes under which others' PyTorch runs on another device than it names, and shows what it leaves uninitialised."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

UNINITIALISED = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)


class Placing(TorchFunctionMode):
    """What names a CUDA device gets this one."""

    def __init__(self, device: Any) -> None:
        super().__init__()
        self._device = torch.device(device)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.cuda:
            return args[0].to(self._device)
        return function(*map(self._moved, args), **{key: self._moved(one) for key, one in (kwargs or {}).items()})

    def _moved(self, value: Any) -> Any:
        is_cuda = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
        return self._device if is_cuda else value


class Poisoning(TorchFunctionMode):
    def __init__(self, byte: int, floats_only: bool = False) -> None:
        super().__init__()
        self._byte, self._floats_only = byte, floats_only

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in UNINITIALISED and not result.is_meta and (result.is_floating_point() or not self._floats_only):
            result.untyped_storage().fill_(self._byte)
        return result
