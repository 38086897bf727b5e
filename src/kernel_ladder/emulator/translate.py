"""From PTX to C: a function for each arithmetic opcode that a module uses, and each kernel as a table of steps.

So the C compiler's time grows with the variety of the code, and hardly with its length.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from kernel_ladder.backends.cuda.entries import short_name
from kernel_ladder.emulator.arithmetic import Form
from kernel_ladder.emulator.flow import Constant, Step, assign_rows, inlined, mark_vectors, ordered
from kernel_ladder.emulator.lowering import RESERVED, Lowering
from kernel_ladder.emulator.ptx import Function, Line, Module, parse


def translate(ptx: str) -> str:
    """The C source of a module. Its manifest tells `Emulator.load` the rest, so the built library is all it needs."""
    writer = _Writer(parse(ptx))
    kernels = [writer.kernel(one) for one in writer.module.functions.values() if one.is_kernel]
    variables = [
        {**vars(variable), "title": short_name(variable.name), "initial": variable.initial.hex()}
        for variable in (writer.module.variables[name] for name in writer.variables)
    ]
    manifest = json.dumps({"kernels": kernels, "variables": variables, "refusals": list(writer.refusals)})
    return "\n\n".join(
        [
            '#include "program.h"',
            *(source for _, source in writer.functions.values()),
            *writer.tables,
            f"EXPORT const char* const manifest = {json.dumps(manifest)};\n",
        ]
    )


class _Writer:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.variables = [
            name for name, one in module.variables.items() if one.space in ("global", "const") and not one.is_external
        ]
        self.functions: dict[str, tuple[str, str]] = {}  # name and source, by what they compute
        self.tables: list[str] = []
        self.refusals: dict[str, int] = {}

    def kernel(self, kernel: Function) -> dict[str, Any]:
        """Writes its tables, and returns its entry in the manifest."""
        lowering = Lowering(inlined(kernel, self.module), self.module, self.variables)
        mark_vectors(lowering.steps)
        code = ordered(lowering.steps)
        rows, name = assign_rows(code), f"kernel_{len(self.tables)}"
        lines: dict[Line, int] = {}
        operands: list[int] = []
        steps = []
        for step in code:
            steps.append(self._step(step, lines.setdefault(step.line, len(lines)), len(operands), rows))
            operands += [rows[one] for one in (*step.outputs, *step.inputs)]
        constants = [f"{{{one.source}, {one.value}u}}" for one in rows if isinstance(one, Constant)]
        shared = [f"{{{start}, {size}, {variable == RESERVED.name:d}}}" for variable, start, size in lowering.shared]
        parts = [
            _array("Instruction", steps, ",\n"),
            _array("Slot", map(str, [*operands, 0])),
            _array("Constant", constants),
            _array("SharedVariable", shared),
            f"{len(code)}, {max(rows.values()) + 1}, {len(constants)}, {len(lowering.shared)}, {lowering.local_bytes}",
        ]
        self.tables.append(f"// {kernel.name}\nEXPORT const Kernel {name} = {{\n" + ",\n".join(parts) + "};")
        return {
            "symbol": kernel.name,
            "name": short_name(kernel.name),
            "table": name,
            "parameters": [(lowering.parameters[one.name], one.size) for one in kernel.parameters],
            "static_shared": lowering.static_shared,
            "local_bytes": lowering.local_bytes,
            "max_threads": kernel.max_threads,
            "shared_names": [short_name(variable).rpartition("::")[2] for variable, _, _ in lowering.shared],
            "lines": list(lines),
        }

    def _step(self, step: Step, line: int, operands: int, rows: dict[str | Constant, int]) -> str:
        fields: dict[str, Any] = {**step.fields, "guard": rows.get(step.guard)}
        if "compute" in fields:
            fields["compute"] = self._function(*fields["compute"])
        if "refusal" in fields:
            fields["target"] = self.refusals.setdefault(fields.pop("refusal"), len(self.refusals))
        named = "".join(f", .{key} = {_initializer(value)}" for key, value in fields.items() if value)
        return f"{{{step.op}, {line}, {operands}, {len(step.outputs)}, {len(step.inputs)}{named}}}"

    def _function(self, opcode: str, form: Form, lanes: int) -> str:
        key = f"{form} {lanes}"
        if key not in self.functions:
            name = re.sub(r"\W", "_", f"{opcode}_{len(self.functions)}")
            self.functions[key] = name, form.c_function(name, lanes)
        return self.functions[key][0]


def _initializer(value: Any) -> str:
    return f"{{{', '.join(map(str, value))}}}" if isinstance(value, list) else str(1 if value is True else value)


def _array(kind: str, items: Iterable[str], separator: str = ", ") -> str:
    return f"(const {kind}[]){{{separator.join(items)}}}"
