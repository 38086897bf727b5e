"""SOL-ExecBench's `random` inputs. Its judge picks a distribution by an input's name, so a solution may count on it."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch

# By a pattern for the name, from a normal sample in float32. The first that fits is used.
DISTRIBUTIONS: dict[str, Callable[[Any], Any]] = {
    r"(x|text|aspect_ratio|drop|attention)_mask": lambda normal: (normal > 0).float(),
    r"cos|cos_cached|rope_cos": lambda normal: normal.clamp(-math.pi, math.pi).cos(),
    r"sin|sin_cached|rope_sin": lambda normal: normal.clamp(-math.pi, math.pi).sin(),
    r"(.*_)?(rstd|std|var|variance)\d*": lambda normal: normal.abs() + 0.1,
    r"A": lambda normal: normal.uniform_(-1, -0.001),
    r"A_log": lambda normal: normal.uniform_(-5, -1),
    r"A_cumsum": lambda normal: normal.uniform_(-0.1, 0).cumsum(-1),
    r"g": lambda normal: normal.uniform_(-5, 0),
    r"(attn|attention|routing)_weights": lambda normal: normal.softmax(-1),
}
NORM_PARAMETER = re.compile(r".*norm\d*_(weight|bias)")
WEIGHTS = re.compile(r"(weight|.*_(weights?|projs?|weight_matrix))\d*")
ZERO_OR_ONE = re.compile(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked")


def random_input(name: str, operand: Any, shape: tuple[int, ...], device: str, problem: Any) -> Any:
    dtype = getattr(torch, operand.dtype)
    if not dtype.is_floating_point:
        low, high = {torch.bool: (0, 2), torch.int8: (-128, 128)}.get(dtype, (-1024, 1024))
        value = torch.randint(low, high, shape, dtype=dtype, device=device)
    elif device == "meta":
        value = torch.empty(shape, dtype=dtype, device=device)
    elif dtype.itemsize == 1:
        value = torch.randn(shape, device=device).clamp_(-2, 2).to(dtype)
    else:
        normal = torch.randn(shape, device=device)
        value = (normal if operand.shape is None else _shaped(name, operand, normal, problem)).to(dtype)
    return value.item() if operand.shape is None else value


def _shaped(name: str, operand: Any, normal: Any, problem: Any) -> Any:
    about = (operand.description or "").lower()
    if norm := NORM_PARAMETER.fullmatch(name):  # The set's own gains of 1 and biases of 0 would test nothing.
        return normal.uniform_(-0.5, 0.5) * problem.strict + (norm[1] == "weight")
    is_square = normal.ndim > 1 and normal.shape[-1] == normal.shape[-2]
    if is_square and (name in ("attention_mask", "causal_mask") or ("attention mask" in about and "causal" in about)):
        return normal.fill_(torch.finfo(getattr(torch, operand.dtype)).min).triu_(1)
    if name.endswith("_mask") and ZERO_OR_ONE.search(about):
        return (normal > 0).float()
    if shape := next((make for pattern, make in DISTRIBUTIONS.items() if re.fullmatch(pattern, name)), None):
        return shape(normal)
    if ("softmax" in about and "output" in about) or (name, problem.definition.op_type) == ("probs", "sampling"):
        return normal.softmax(-1)
    return normal.div_(math.sqrt(normal.shape[-1])) if normal.ndim > 1 and WEIGHTS.fullmatch(name) else normal
