"""Calling an operator straight from the code that torch.compile generates, as it calls cuBLAS.

By default each call would cross the dispatcher, allocate its output and have that checked, which together take as long
as the rest of it. PyTorch has no public way round, so all that this needs of its compiler is here.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch._inductor import ir
from torch._inductor.lowering import fallback_handler, register_lowering
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import V


def call_directly(operator: Any, name: str, run: Callable[..., Any], constants: Sequence[int] = ()) -> None:
    """`run` gets contiguous tensors, of any alignment. It returns several outputs, or fills the only one, `out`."""
    if hasattr(extern_kernels, name):
        return
    setattr(extern_kernels, name, run)

    def lower(*tensors: Any) -> Any:
        inputs = [ir.ExternKernel.require_contiguous(ir.ExternKernel.realize_input(one)) for one in tensors]
        if V.graph.cpp_wrapper:  # C++ cannot call `run`.
            return fallback_handler(operator, add_to_fallback_set=False)(*inputs)
        node = V.graph.current_node
        for index in constants:
            _skip_alignment_check(node.args[index], operator)
        output = node.meta["val"]
        if isinstance(output, tuple | list):
            outputs = ir.FallbackKernel.create(operator, *inputs)
            outputs[0].inputs[0].python_kernel_name = f"extern_kernels.{name}"
            return tuple(map(ir.TensorBox.create, outputs))
        sizes, strides = convert_shape_to_inductor(output.shape), convert_shape_to_inductor(output.stride())
        layout = ir.FixedLayout(output.device, output.dtype, sizes, strides)
        return ir.TensorBox.create(ir.ExternKernelOut(layout, inputs, python_kernel_name=f"extern_kernels.{name}"))

    register_lowering(operator, type_promotion_kind=None)(lower)


def _skip_alignment_check(node: Any, operator: Any) -> None:
    """The check takes an input's `data_ptr()`, which counts as a write. No kernel of the compiler's reads this one."""
    checked, inputs = V.graph.inputs_to_check, list(node.graph.find_nodes(op="placeholder"))
    is_ours_alone = node in inputs and all(user.target is operator for user in node.users)
    if is_ours_alone and isinstance(checked, list) and inputs.index(node) in checked:
        checked.remove(inputs.index(node))
