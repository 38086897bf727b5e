import torch

from kernel_ladder.variant import Variant

from ...attention.sdpa import bind_sdpa


class Host(Variant):
    """The backward pass of PyTorch's SDPA, held to the route and the type that variant.toml names.

    One forward pass, off the clock, gives autograd its graph. What that pass saved is replaced by the workload's own
    output and lse.
    """

    def setup(self) -> None:
        dtype = self.defines["TYPE"]
        *operands, self.given_output, self.grad_output = (
            self.input(name, dtype=dtype).tensor for name in (*"qkv", "output", "grad_output")
        )
        self.lse = self.input("lse").tensor
        self.operands = [tensor.detach().requires_grad_() for tensor in operands]
        self.results = [self.output(f"grad_{name}", dtype) for name in "qkv"]

        attend = bind_sdpa(self.defines["ROUTE"], self.shape, self.lse.device, may_stack=False)
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(self.label, self.substitute):
            self.forward = attend(*self.operands)

    def label(self, saved: torch.Tensor) -> tuple[str, torch.Tensor]:
        if saved.data_ptr() == self.operands[0].data_ptr():
            self.layout = saved.shape, saved.stride()  # The route sees the output as it sees q, perhaps transposed.
        is_input = any(saved.data_ptr() == operand.data_ptr() for operand in self.operands)
        if saved.requires_grad and not is_input:
            return "output", saved.detach()
        is_by_row = saved.dim() == 3 or (saved.dim() == 4 and saved.shape[3] == 1)
        return "lse" if is_by_row and saved.dtype == torch.float32 else "", saved.detach()

    def substitute(self, labelled: tuple[str, torch.Tensor]) -> torch.Tensor:
        label, saved = labelled
        if label == "output":
            return self.given_output.as_strided(*self.layout)
        if label == "lse":
            if saved.numel() == self.lse.numel() and saved.is_contiguous():
                return self.lse.view(saved.shape)
            # A route that pads its rows, or orders them otherwise, needs a copy.
            saved[:, :, : self.shape.queries] = self.lse.view(*saved.shape[:2], -1)
        return saved

    def compute(self) -> None:
        gradients = torch.autograd.grad(self.forward, self.operands, self.grad_output, retain_graph=True)
        for result, gradient in zip(self.results, gradients, strict=True):
            result.adopt(gradient.contiguous())
