from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from kernel_ladder.variant import Unsupported, Variant


class Host(Variant):
    """PyTorch's SDPA, held to the route and the type that variant.toml names."""

    def setup(self) -> None:
        dtype, self.route = self.defines["TYPE"], getattr(SDPBackend, self.defines["ROUTE"])
        self.operands = [self.input(name, dtype=dtype).tensor for name in "qkv"]
        self.result = self.output(dtype=dtype)
        self.mask = self.choose_mask()
        try:
            self.compute()
        except RuntimeError as error:
            if "No available kernel" not in str(error):
                raise
            raise Unsupported(f"SDPA has no {self.route.name} kernel for this shape in {dtype} on this GPU") from None

    def choose_mask(self) -> dict[str, Any]:
        """`is_causal` aligns the first query with the first key, which is this workload's mask only on a square."""
        queries, keys = self.shape.queries, self.shape.keys
        if not self.shape.causal or queries == 1:
            return {}
        if queries == keys:
            return {"is_causal": True}
        if self.route == SDPBackend.CUDNN_ATTENTION:
            return {"attn_mask": torch.ones(queries, keys, dtype=torch.bool, device="cuda").tril(keys - queries)}
        from torch.nn.attention.bias import causal_lower_right  # Its import takes seconds.

        return {"attn_mask": causal_lower_right(queries, keys)}

    def compute(self) -> None:
        with sdpa_kernel(self.route):
            self.result.adopt(scaled_dot_product_attention(*self.operands, **self.mask).contiguous())
