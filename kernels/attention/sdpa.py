"""How the peers call PyTorch's scaled_dot_product_attention (SDPA), forward and backward."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from kernel_ladder.variant import Unsupported


def bind_sdpa(route_name: str, shape: Any, device: torch.device, may_stack: bool) -> Callable[..., torch.Tensor]:
    """SDPA as a function of q, k and v, held to one route.

    With `may_stack`, heads that share their keys become one taller head where that is faster: with no mask to tell
    their rows apart, and not in cuDNN, whose kernel for decoding takes only single queries.
    """
    route, group = getattr(SDPBackend, route_name), shape.heads // shape.kv_heads
    options = _mask(route, shape, device)

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        given = q.shape
        if may_stack and not options and route != SDPBackend.CUDNN_ATTENTION:
            q = q.view(shape.batch, shape.kv_heads, -1, shape.dimension)
        elif route == SDPBackend.EFFICIENT_ATTENTION and group > 1:  # It takes shared keys only as a stride of 0.
            q = q.view(-1, group, *given[2:])
            k, v = (array.flatten(0, 1).unsqueeze(1).expand(-1, group, -1, -1) for array in (k, v))
        try:
            with sdpa_kernel(route):
                output = scaled_dot_product_attention(q, k, v, **options, enable_gqa=q.shape[1] != k.shape[1])
        except RuntimeError as error:
            if "No available kernel" not in str(error):
                raise
            raise Unsupported(f"SDPA has no {route_name} kernel for this shape in {q.dtype} here") from None
        return output.contiguous().view(given)

    return attend


def _mask(route: SDPBackend, shape: Any, device: torch.device) -> dict[str, Any]:
    """`is_causal` aligns the first query with the first key, which is this workload's mask only on a square."""
    if not shape.causal or shape.queries == 1:
        return {}
    if shape.queries == shape.keys:
        return {"is_causal": True}
    if route == SDPBackend.CUDNN_ATTENTION or device.type == "cpu":
        return {"attn_mask": torch.ones(shape.queries, shape.keys, dtype=torch.bool, device=device).tril(shape.reach)}
    from torch.nn.attention.bias import causal_lower_right  # Its import takes seconds.

    return {"attn_mask": causal_lower_right(shape.queries, shape.keys)}
