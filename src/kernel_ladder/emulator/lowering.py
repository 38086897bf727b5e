"""From each PTX instruction of a kernel to the runtime's steps."""

import re
from collections.abc import Callable
from itertools import chain

from kernel_ladder.emulator.arithmetic import TYPE, Form, bits_of, form_of
from kernel_ladder.emulator.errors import Refusal
from kernel_ladder.emulator.flow import Constant, Step, call_parts
from kernel_ladder.emulator.ptx import Function, Instruction, Module, Variable, literal_bits

SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": Constant(name.upper(), index) for index, axis in enumerate("xyz") for name in ("tid", "ntid")
    },
    **{
        f"%{n}ctaid.{axis}": Constant(f"{n}ctaid".upper(), index) for index, axis in enumerate("xyz") for n in ("", "n")
    },
    "%laneid": Constant("LANEID"),
    "%warpid": Constant("WARPID"),
    "%lanemask_eq": Constant("LANEMASK_EQ"),
    "%lanemask_lt": Constant("LANES_BELOW", 0),
    "%lanemask_le": Constant("LANES_BELOW", 1),
    "%lanemask_ge": Constant("LANES_FROM", 0),
    "%lanemask_gt": Constant("LANES_FROM", 1),
    "%dynamic_smem_size": Constant("DYNAMIC_SHARED"),
    "%envreg1": Constant("GRID_BARRIER", 32),
    "%envreg2": Constant("GRID_BARRIER", 0),
    "WARP_SZ": Constant("LITERAL", 32),
}
CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")
NO_EFFECT = ("prefetch", "prefetchu", "nanosleep", "pmevent", "applypriority", "branchtargets")
ZERO, ONE, ALL_LANES = (Constant("LITERAL", value) for value in (0, 1, 0xFFFFFFFF))
SHARED_BITS = 21  # as in program.h

# Cooperative groups keep the state of tiles larger than a warp in shared memory that CUDA sets aside and zeroes.
RESERVED = Variable("%reserved_smem_offset_1", "shared", 1024, 16)

NAMED_SPACE = r"\.(?P<space>global|shared|local|const|param)(?:::cta|::entry|::func)?"
SPACE = f"(?:{NAMED_SPACE})?"
HINTS = re.compile(r"\.(ca|cg|cs|lu|cv|wb|wt|nc|weak|L[12]::\w+)(?=\.|$)")
ORDERING = re.compile(r"\.(volatile|relaxed|acquire|release|acq_rel|sc|cta|gpu|sys|gl)(?=\.|$)")
SHAPE = r"m(?P<m>8|16|32)n(?P<n>8|16|32)k(?P<k>4|8|16|(?<=m8n8k)32|(?<=m16n8k)(32|64))"
ELEMENT = r"[su][48]|b?f16|tf32|f32|s32|f64"
Handler = Callable[["Lowering", re.Match[str]], None]
HANDLERS: list[tuple[re.Pattern[str], Handler]] = []


def lowers(pattern: str) -> Callable[[Handler], Handler]:
    """Marks the method for the opcodes that match this in full, once cache hints and orderings are taken out."""

    def register(handler: Handler) -> Handler:
        HANDLERS.append((re.compile(pattern), handler))
        return handler

    return register


def lay_out(variables: dict[str, Variable]) -> tuple[dict[str, int], int]:
    """Each variable's offset, and their size together."""
    offsets, end = {}, 0
    for name, variable in variables.items():
        offsets[name] = end + -end % variable.alignment
        end = offsets[name] + variable.size
    return offsets, end


def _expected_by_cas(kernel: Function) -> set[str]:
    """The registers that an atomicCAS compares with. A plain load of one is a guess that the CAS checks, not a race."""
    found = {one.operands[2][0] for one in kernel.body if re.match(r"atom\..*\bcas\.", one.opcode)}
    for one in reversed(kernel.body if found else []):
        if one.opcode.startswith(("mov", "cvt")) and one.operands[0][0] in found:
            found.update(one.operands[1])
    return found


class Lowering:
    """What cannot be lowered becomes a step that refuses, so it matters only if a thread reaches it."""

    def __init__(self, kernel: Function, module: Module, module_variables: list[str]) -> None:
        self.steps: list[Step] = []
        self._kernel = kernel
        self._expected = _expected_by_cas(kernel)
        self._read = {name for one in kernel.body for name in chain(*one.operands[1:])}
        used = self._read | {name for one in kernel.body for name in chain(*one.operands[:1])}
        declared = {RESERVED.name: RESERVED} | module.variables | kernel.variables
        variables = {name: one for name, one in declared.items() if name in used}
        shared = {name: one for name, one in variables.items() if one.space == "shared"}
        static = {name: one for name, one in shared.items() if not one.is_external}
        self.parameters, self.parameter_bytes = lay_out({one.name: one for one in kernel.parameters})
        frame = {name: one for name, one in variables.items() if one.space in ("local", "param")}
        self._frame, self.local_bytes = lay_out(frame)
        starts, end = lay_out(static)
        self.static_shared = end - RESERVED.size * (RESERVED.name in static)
        dynamic = [name for name in shared if name not in static]
        start = end + -end % max([16, *(shared[name].alignment for name in dynamic)])
        self.shared = [(dynamic[0] if dynamic else "", start, 0)]
        self.shared += [(name, starts[name], one.size) for name, one in static.items()]
        numbers = dict.fromkeys(dynamic, 0) | {name: number for number, name in enumerate(static, 1)}
        windows = {
            name: (2 * number + 1 << SHARED_BITS - 1) + self.shared[number][1] for name, number in numbers.items()
        }
        # A function has an address only so that tables of them can be filled. Calls through one are refused.
        addresses = dict.fromkeys(module.functions, 0) | self.parameters | self._frame | windows
        self._constants = SPECIAL_REGISTERS | {name: Constant("LITERAL", value) for name, value in addresses.items()}
        self._constants |= {name: Constant("VARIABLE", number) for number, name in enumerate(module_variables)}
        for self._index, self._now in enumerate(kernel.body):
            self._lower(self._now)

    def _lower(self, instruction: Instruction) -> None:
        opcode, self._operands = instruction.opcode, instruction.operands
        if "L2::cache_hint" in opcode:
            self._operands = self._operands[:-1]
        self._ordering = set(ORDERING.findall(opcode))
        plain = ORDERING.sub("", HINTS.sub("", opcode))
        try:
            for pattern, handler in HANDLERS:
                if found := pattern.fullmatch(plain):
                    return handler(self, found)
            self._arithmetic(opcode, self._operands[0] if self._operands else [], list(chain(*self._operands[1:])))
        except Refusal as refusal:
            self._add("REFUSE", refusal=refusal.feature)
        except (ValueError, IndexError):  # Only ptxas checks inline assembly, and it has not run.
            self._add("REFUSE", refusal=f"the instruction {opcode} with these operands")

    def _add(
        self, op: str, outputs: list[str] | None = None, inputs: list[str | Constant] | None = None, **fields: object
    ) -> Step:
        guard, values = self._now.guard, [self._value(one) for one in inputs or []]
        fields["negated"] = guard.startswith("!")
        self.steps.append(Step(op, self._now.line, outputs or [], values, fields, guard.lstrip("!")))
        return self.steps[-1]

    def _value(self, operand: str | Constant, kind: str = "b64") -> str | Constant:
        if isinstance(operand, Constant) or operand in self._kernel.registers or operand.startswith(" "):
            return operand
        if operand in self._constants:
            return self._constants[operand]
        if operand.startswith("!"):
            return self._temporary("not.pred", operand[1:])
        if "+" in operand and operand.partition("+")[0] in self._constants:
            return self._temporary("add.s64", *operand.split("+", 1))
        if (bits := literal_bits(operand, kind)) is None:
            raise Refusal(f"the operand {operand} of {self._now.opcode}")
        return Constant("LITERAL", bits)

    def _temporary(self, opcode: str, *inputs: str | Constant) -> str:
        name = f" {len(self.steps)} {opcode}"
        self._arithmetic(opcode, [name], list(inputs))
        return name

    def _arithmetic(self, opcode: str, outputs: list[str], inputs: list[str | Constant]) -> None:
        name, *modifiers = opcode.split(".")
        if name == "mov" and inputs[0] in CLOCKS:
            self._add("CLOCK", outputs)
            return
        form = form_of(opcode, len(outputs), len(inputs))
        outputs = outputs + [" carry"] * ("cc" in modifiers)
        inputs = inputs + [" carry"] * (name in ("addc", "subc", "madc"))
        if (len(outputs), len(inputs)) != (len(form.outputs), len(form.inputs)):
            raise Refusal(f"the instruction {opcode} with these operands")
        kinds = [modifiers[-1]] * len(inputs) if name in ("mov", "selp", "copysign") else form.inputs
        values = [self._value(one, kind) for one, kind in zip(inputs, kinds, strict=True)]
        mode = {"selp": "SELP", "and": "AND"}.get(name) or ("OR" if opcode == "or.pred" else "")
        self._add("COMPUTE", outputs, values, compute=(opcode, form, 32), mode=mode)

    def _address(self, found: re.Match[str], operand: list[str]) -> tuple[str | Constant, dict[str, object]]:
        """The base, and the fields that go with it."""
        base, offset = operand
        space = "local" if base in self._frame else found["space"] or "generic"
        if space == "generic" and base not in self._kernel.registers and self._value(base)[0] != "VARIABLE":
            raise Refusal(f"a generic access to {base} by its name")
        return base, {"space": space.upper(), "offset": [int(offset, 0)]}

    def _scoped(self, is_load: bool) -> dict[str, object]:
        in_block = "cta" in self._ordering
        access = "ATOMIC_READ" if is_load else "BLOCK_ATOMIC_WRITE" if in_block else "ATOMIC_WRITE"
        return {"access": access, "block_scope": in_block, "releases": bool(self._ordering & {"release", "acq_rel"})}

    def _is_tested(self) -> bool:
        """Whether the value being loaded goes into a comparison before the next branch."""
        reached = set(self._operands[0])
        for later in self._kernel.body[self._index + 1 :]:
            if later.opcode.startswith(("bra", "ret", "label")):
                break
            if reached.intersection(chain(*later.operands[1:])):
                if later.opcode.startswith("setp"):
                    return True
                reached.update(later.operands[0])
        return False

    @lowers(r"label|(?P<jump>bra)(\.uni)?")
    def _branch(self, found: re.Match[str]) -> None:
        self._add("BRANCH" if found["jump"] else "LABEL").label = self._operands[0][0]

    @lowers(r"brx\.idx(\.uni)?")
    def _switch(self, found: re.Match[str]) -> None:
        (index,), table = self._operands
        labels = next(one.operands[1] for one in self._kernel.body if one.operands[:1] == [table])
        for number, label in enumerate(labels):
            chosen = self._temporary("setp.eq.u32", index, str(number))
            self.steps.append(Step("BRANCH", self._now.line, guard=chosen, label=label))

    @lowers(r"(ret|exit)(\.uni)?|(?P<trap>trap|brkpt)")
    def _exit(self, found: re.Match[str]) -> None:
        self._add("TRAP" if found["trap"] else "EXIT")

    @lowers(rf"({'|'.join(NO_EFFECT)}|createpolicy|mbarrier\.inval)\b.*")
    def _nothing(self, found: re.Match[str]) -> None:
        pass

    @lowers(r"call(\.uni)?")
    def _call(self, found: re.Match[str]) -> None:
        results, name, arguments = call_parts(self._now)
        if name == "vprintf":
            values = [f" {argument}" for argument in arguments]
            for value, argument in zip(values, arguments, strict=True):
                self._add("LOAD", [value], [argument], space="LOCAL", size=8)
            self._add("PRINT", [], list(values))
            self._add("STORE", [], [results[0], ZERO], space="LOCAL", size=4, access="WRITE")
        elif name == "__assertfail":
            self._add("TRAP", mode="ASSERT")
        elif name in self._kernel.registers:
            raise Refusal("a call through a function pointer, or of a virtual function")
        else:
            raise Refusal(f"recursion, in {name}" if name in self._constants else f"a kernel's call of {name}")

    @lowers(rf"cvta(?P<back>\.to)?{SPACE}\.u(32|64)")
    def _convert_address(self, found: re.Match[str]) -> None:
        (output,), (source,) = self._operands
        space, window = found["space"], f"WINDOW_START({found['space'].upper()})"
        expression = f"a - {window}" if found["back"] else f"{window} + (u32)a"
        self._custom(output, source, "u64", "a" if space in ("global", "const") else expression)

    @lowers(r"isspacep\.(global|shared|local)(::cta)?")
    def _test_space(self, found: re.Match[str]) -> None:
        (output,), (source,) = self._operands
        test = "WINDOW_OF(a) > PARAM" if found[1] == "global" else f"WINDOW_OF(a) == {found[1].upper()}"
        self._custom(output, source, "pred", test)

    def _custom(self, output: str, source: str, kind: str, expression: str) -> None:
        self._add("COMPUTE", [output], [source], compute=(self._now.opcode, Form([kind], ["u64"], [expression]), 32))

    @lowers(rf"(?P<name>ldu?|st){SPACE}(\.v[24])?\.(?P<type>[busf](8|16|32|64))")
    def _load_or_store(self, found: re.Match[str]) -> None:
        kind, is_load = found["type"], found["name"] != "st"
        values, address = self._operands if is_load else self._operands[::-1]
        size = bits_of(kind) // 8
        if is_load and address[0] in self.parameters:
            for index, output in enumerate(values):
                start = self.parameters[address[0]] + int(address[1], 0) + index * size
                self._arithmetic(f"mov.{kind}", [output], [Constant("PARAMETER", start)])
            return
        base, fields = self._address(found, address)
        is_atomic = self._ordering or (is_load and values[0] in self._expected)
        fields |= self._scoped(is_load) if is_atomic else {"access": "READ" if is_load else "WRITE"}
        if is_load:
            fields |= {
                "is_volatile": "volatile" in self._ordering,
                "is_tested": bool(self._ordering) and self._is_tested(),
            }
            self._add("LOAD", values, [base], size=size, is_signed=kind[0] == "s", **fields)
        else:
            inputs = [base, *(self._value(one, kind) for one in values)]
            self._add("STORE", [], inputs, size=size, **fields)

    @lowers(rf"(?P<name>atom|red)(?=.*{NAMED_SPACE}|)\..*")
    def _atomic(self, found: re.Match[str]) -> None:
        words = [word for word in re.sub(NAMED_SPACE, "", found[0]).split(".")[1:] if word != "noftz"]
        kind, outputs = words[-1], self._operands[0] if found["name"] == "atom" else []
        if len(words) != 2 or not TYPE.fullmatch(kind):
            raise Refusal(f"the instruction {self._now.opcode}")
        opcode = f"{words[0]}{'.ftz' * (kind == 'f32' and found['space'] != 'shared')}.{kind}"
        address, *values = self._operands[len(outputs) :]
        base, fields = self._address(found, address)
        fields |= self._scoped(False) | {"compute": (opcode, form_of(opcode), 1), "size": bits_of(kind) // 8}
        # An atomic whose result nobody looks at tells its thread nothing.
        acquires = bool(self._read.intersection(outputs) or self._ordering & {"acquire", "acq_rel"})
        fields["is_tested"] = acquires and self._is_tested()
        inputs = [base, *(self._value(one, kind) for one in chain(*values))]
        self._add("ATOMIC", outputs, inputs, acquires=acquires, mode="EXCH" * (words[0] == "exch"), **fields)

    @lowers(r"membar|fence")
    def _fence(self, found: re.Match[str]) -> None:
        if "acquire" not in self._ordering:
            self._add("FENCE", block_scope="cta" in self._ordering)

    @lowers(r"cp\.async\.shared(::cta)?\.global")
    def _copy_async(self, found: re.Match[str]) -> None:
        target, source, (size,), *rest = self._operands
        wanted = rest[0][0] if rest else size
        if self._kernel.registers.get(wanted) == "pred":
            wanted = self._temporary("selp.b32", "0", size, wanted)
        offsets = [int(target[1], 0), int(source[1], 0)]
        self._add("COPY_ASYNC", [], [target[0], source[0], wanted], space="SHARED", size=int(size, 0), offset=offsets)

    @lowers(r"cp\.async\.(commit_group|wait_group|wait_all)")
    def _await_copies(self, found: re.Match[str]) -> None:
        if found[1] != "wait_group":
            self._add("COMMIT_COPIES")
        if found[1] != "commit_group":
            self._add("AWAIT_COPIES", offset=[int(self._operands[0][0], 0) if self._operands else 0])

    @lowers(rf"mbarrier\.(?P<mode>init|arrive(_drop)?|t(est|ry)_wait)(\.noComplete|(?P<parity>\.parity))?{SPACE}\.b64")
    def _mbarrier(self, found: re.Match[str]) -> None:
        outputs = [] if found["mode"] == "init" else self._operands[0]
        address, *rest = self._operands[len(outputs) :]
        base, fields = self._address(found, address)
        mode = "TEST_PARITY" if found["parity"] else found["mode"].upper().replace("TRY", "TEST")
        self._add("MBARRIER", outputs, [base, rest[0][0] if rest else ONE], mode=mode, **fields)

    @lowers(rf"cp\.async\.mbarrier\.arrive(?P<noinc>\.noinc)?{SPACE}\.b64")
    def _arrive_after_copies(self, found: re.Match[str]) -> None:
        base, fields = self._address(found, self._operands[0])
        self._add("MBARRIER", [], [base, ONE], mode="ARRIVE_COPIES" + "_NOINC" * bool(found["noinc"]), **fields)

    @lowers(
        r"bar(?P<long>rier)?\.(sync|(?P<mode>arrive)|red\.(?P<vote>popc|and|or))(?P<aligned>\.aligned)?(\.u32|\.pred)?"
    )
    def _barrier(self, found: re.Match[str]) -> None:
        operands = list(chain(*self._operands))
        outputs, predicate = ([operands.pop(0)], [operands.pop()]) if found["vote"] else ([], [])
        mode, aligned = (found["mode"] or found["vote"] or "").upper(), bool(found["aligned"] or not found["long"])
        self._add(
            "BARRIER",
            outputs,
            [operands[0], operands[1] if operands[1:] else ZERO, *predicate],
            mode=mode,
            aligned=aligned,
        )

    @lowers(r"bar\.warp\.sync")
    def _sync_warp(self, found: re.Match[str]) -> None:
        self._add("SYNC_WARP", [], [self._operands[0][0]])

    @lowers(r"activemask\.b32")
    def _active_mask(self, found: re.Match[str]) -> None:
        self._add("ACTIVE_MASK", self._operands[0])

    @lowers(
        r"(shfl|vote|match)(?=.*\.sync)(?:\.sync)?\.(up|down|bfly|idx|all|any|uni|ballot)(?:\.sync)?\.(b32|b64|pred)"
    )
    def _exchange(self, found: re.Match[str]) -> None:
        op, outputs = "SHUFFLE" if found[1] == "shfl" else found[1].upper(), [*self._operands[0], "_"][:2]
        self._add(op, outputs, list(chain(*self._operands[1:])), mode=found[2].upper(), size=bits_of(found[3]) // 8)

    @lowers(r"redux\.sync\.((?:add|min|max|and|or|xor)\.[bus]32)")
    def _reduce(self, found: re.Match[str]) -> None:
        compute = found[1], form_of(found[1]), 1
        self._add("REDUCE", self._operands[0], list(chain(*self._operands[1:])), size=4, compute=compute)

    @lowers(rf"(?P<name>ld|mov)matrix\.sync\.aligned(\.m8n8|\.x[124]|(?P<trans>\.trans))+{SPACE}\.b16")
    def _load_matrix(self, found: re.Match[str]) -> None:
        outputs, source = self._operands
        base, fields = self._address(found, source) if found["name"] == "ld" else (source[0], {})
        op = f"{found['name']}matrix".upper()
        self._add(op, outputs, [base, ALL_LANES], aligned=True, transposed=bool(found["trans"]), **fields)

    @lowers(
        rf"wmma\.(?P<name>load|store)\.(?P<role>[abcd])(\.sync|\.aligned|\.row|(?P<col>\.col)|\.{SHAPE})+{SPACE}"
        rf"\.(?![su]4)(?P<type>{ELEMENT})"
    )
    def _move_fragment(self, found: re.Match[str]) -> None:
        is_load, role = found["name"] == "load", found["role"].replace("d", "c")
        fragment, address = self._operands[:2] if is_load else self._operands[1::-1]
        rows, columns = {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n")}[role]
        stride = self._operands[2][0] if self._operands[2:] else found[rows if found["col"] else columns]
        base, fields = self._address(found, address)
        fields |= {name: int(found[name]) for name in "mnk"} | {"elements": [found["type"].upper()]}
        fields |= {"mode": f"MATRIX_{role.upper()}", "transposed": bool(found["col"]), "aligned": True}
        stored = [] if is_load else [self._value(one, found["type"]) for one in fragment]
        self._add(f"WMMA_{found['name'].upper()}", fragment * is_load, [base, *stored, stride, ALL_LANES], **fields)

    @lowers(rf"(wmma\.)?mma(\.(sync|aligned|row|col|rn|satfinite|{SHAPE}|{ELEMENT}))+")
    def _mma(self, found: re.Match[str]) -> None:
        types = [word for word in found[0].split(".") if re.fullmatch(ELEMENT, word)]
        types = types if len(types) == 4 else [types[0], "f16", "f16", types[1]]
        if int(found["k"]) * bits_of(types[1]) < 128:  # Volta's m8n8k4, which is four products by quarter-warps
            raise Refusal(f"the instruction {self._now.opcode}")
        outputs, a, b, c = self._operands
        inputs = [self._value(one, kind) for kind, part in zip(types[1:], (a, b, c), strict=True) for one in part]
        fields: dict[str, object] = {name: int(found[name]) for name in "mnk"}
        fields |= {"elements": [kind.upper() for kind in types], "offset": [len(a), len(a) + len(b)]}
        mode = "SATFINITE" * ("satfinite" in found[0])
        self._add("MMA", outputs, [*inputs, ALL_LANES], aligned=True, mode=mode, **fields)
