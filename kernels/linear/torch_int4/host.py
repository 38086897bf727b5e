import torch

from kernel_ladder.variant import Unsupported, Variant

GROUP, INNER_K_TILES = 128, 8  # The most tiles give the widest loads.


class Host(Variant):
    def setup(self) -> None:
        if self.shape.n % 8:
            raise Unsupported(f"PyTorch's int4 product needs n to be a multiple of 8, not {self.shape.n}")
        self.x, self.result = self.input("x").tensor, self.output()
        self.packed = [self.input(name).tensor for name in ("weights", "scales", "zeros")]

    def prepare_constants(self) -> None:
        """PyTorch has the high nibble first, and takes a weight to be (nibble − 8) × scale + offset."""
        weights, scales, zeros = self.packed
        self.weights = torch._convert_weight_to_int4pack(weights << 4 | weights >> 4, INNER_K_TILES)
        offsets = (8 - zeros.to(scales.dtype)) * scales
        self.scales_and_offsets = torch.stack([scales.T, offsets.T], dim=-1).contiguous()

    def compute(self) -> None:
        self.result.adopt(torch._weight_int4pack_mm(self.x, self.weights, GROUP, self.scales_and_offsets))
