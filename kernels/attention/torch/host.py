from kernel_ladder.variant import Unsupported, Variant

from ..sdpa import bind_sdpa


class Host(Variant):
    """PyTorch's SDPA, held to the route and the type that variant.toml names."""

    def setup(self) -> None:
        if self.shape.return_lse:
            raise Unsupported("SDPA does not return the log-sum-exp")
        dtype = self.defines["TYPE"]
        self.operands = [self.input(name, dtype=dtype).tensor for name in "qkv"]
        self.result = self.output(dtype=dtype)
        self.attend = bind_sdpa(self.defines["ROUTE"], self.shape, self.operands[0].device, may_stack=True)
        self.compute()  # A route that has no kernel declines here.

    def compute(self) -> None:
        self.result.adopt(self.attend(*self.operands))
