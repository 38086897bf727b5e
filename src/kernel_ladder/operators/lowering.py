"""Calling an operator straight from the code that torch.compile generates, as it calls cuBLAS.

By default each call would cross the dispatcher, allocate its output and have that checked, which together take as long
as the rest of it. PyTorch has no public way round, so all that this needs of its compiler is here.
"""

from collections.abc import Callable
from typing import Any

from torch._inductor import ir
from torch._inductor.lowering import fallback_handler, register_lowering
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import V


def call_directly(operator: Any, name: str, run: Callable[..., None]) -> None:
    """For an operator with one output. `run(*inputs, out=output)` gets contiguous tensors."""
    setattr(extern_kernels, name, run)

    def lower(*tensors: Any) -> Any:
        if V.graph.cpp_wrapper:  # C++ cannot call `run`.
            return fallback_handler(operator, add_to_fallback_set=False)(*tensors)
        inputs = [ir.ExternKernel.require_contiguous(ir.ExternKernel.realize_input(one)) for one in tensors]
        output = V.graph.current_node.meta["val"]
        sizes, strides = convert_shape_to_inductor(output.shape), convert_shape_to_inductor(output.stride())
        layout = ir.FixedLayout(output.device, output.dtype, sizes, strides)
        return ir.TensorBox.create(ir.ExternKernelOut(layout, inputs, python_kernel_name=f"extern_kernels.{name}"))

    register_lowering(operator, type_promotion_kind=None)(lower)
