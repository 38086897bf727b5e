"""A `solve` with the right parameters and no work yet, made from a workload's inputs, outputs and fields."""

from collections.abc import Mapping
from typing import Any

from kernel_ladder.spec.host import Layout

C_TYPES = {"float32": "float", "float64": "double", "bool": "bool", "float16": "_Float16"}
CUDA_TYPES = {
    "float16": ("__half", "cuda_fp16.h"),
    "bfloat16": ("__nv_bfloat16", "cuda_bf16.h"),
    "float8_e4m3fn": ("__nv_fp8_e4m3", "cuda_fp8.h"),
    "float8_e5m2": ("__nv_fp8_e5m2", "cuda_fp8.h"),
}
FIELD_TYPES = {bool: "bool", int: "int", float: "double", str: "const char*"}
IDEA = "My variant. Say its one idea here."


def output_parameter(name: str, inputs: Layout) -> str:
    """What `solve` calls an output."""
    return f"{name}_out" if name in inputs else name


def starter_keys(workload: str, backend: str) -> list[str]:
    return [f'workload = "{workload}"', f'idea = "{IDEA}"', f'backend = "{backend}"']


def starter_source(suffix: str, inputs: Layout, outputs: Layout, fields: Mapping[str, Any]) -> str:
    """The code of a .c, .cpp, .cu or .py file. The layouts are those of one case, which the comments show."""
    results = {output_parameter(name, inputs): layout for name, layout in outputs.items()}
    fields = {name: value for name, value in fields.items() if name not in inputs and name not in results}
    sizes = ", ".join(f"{name} = {value!r}" for name, value in fields.items())
    about = [f"With {sizes}:" if sizes else "The arrays are:"]
    about += [f"  {name}: {dtype} {list(shape)}" for name, (shape, dtype) in {**inputs, **results}.items()]
    if suffix == ".py":
        returned = "the output" if len(outputs) == 1 else f"a dict of {', '.join(outputs)}"
        comment = "".join(f"    # {line}\n" for line in about)
        head = f"def solve({', '.join([*inputs, *fields])}):\n"
        return f'{head}{comment}    raise NotImplementedError("return {returned}")\n'
    is_cuda = suffix == ".cu"
    parameters = {
        name: f"{'const ' * (name in inputs)}{_element(str(dtype), is_cuda)}{'*' * bool(shape or name in results)}"
        for name, (shape, dtype) in {**inputs, **results}.items()
    }
    parameters |= {name: kind for name, value in fields.items() if (kind := _field_type(value))}
    listed = ", ".join(f"{kind} {name}" for name, kind in parameters.items())
    headers = ["math.h", "stdbool.h", "stdint.h", *(header for kind, header in CUDA_TYPES.values() if kind in listed)]
    text = "".join(f"#include <{header}>\n" for header in dict.fromkeys(headers)) + "\n"
    text += "".join(f"// {line}\n" for line in [*about, "Every array is row-major."])
    task = f"    // Write every element of {', '.join(results)}.\n"
    if not is_cuda:
        return f"{text}void solve({listed}) {{\n{task}}}\n"
    passed = {name: kind for name, kind in parameters.items() if name not in fields or "*" not in kind}
    launch = f"    kernel<<<1, 256>>>({', '.join(passed)});\n"
    taken = ", ".join(f"{kind} {name}" for name, kind in passed.items())
    return (
        f"{text}__global__ void kernel({taken}) {{\n{task}}}\n\n"
        f"// This runs on the host. Inputs and outputs are in device memory.\nvoid solve({listed}) {{\n{launch}}}\n"
    )


def _field_type(value: Any) -> str | None:
    if not isinstance(value, list):
        return FIELD_TYPES.get(type(value))
    kinds = set(map(type, value))
    return "const int*" if kinds <= {int} else "const double*" if kinds <= {int, float} else None


def _element(dtype: str, is_cuda: bool) -> str:
    if is_cuda and dtype in CUDA_TYPES:
        return CUDA_TYPES[dtype][0]
    if dtype.removeprefix("u") in ("int8", "int16", "int32", "int64"):
        return f"{dtype}_t"
    return C_TYPES.get(dtype, "uint16_t" if dtype == "bfloat16" else "void")
