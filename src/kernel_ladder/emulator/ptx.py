"""Reads PTX into functions, variables and instructions. It knows the grammar, and nothing of what opcodes mean."""

import math
import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from kernel_ladder.emulator.errors import Refusal

IGNORED = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/|\.section\s[^{]*\{[^}]*\}', re.DOTALL)
STATEMENT = re.compile(
    r"""\s*(?:
        (?P<line>\.(?:loc|file|version|target|address_size)\b[^\n]*)
      | (?P<header>(?:\.\w+\s+)?\.(?:entry|func)\b[^{;]*[{;])
      | (?P<brace>[{}])
      | (?P<label>[\w$%]+)\s*:(?!:)
      | (?P<other>[^;]*);
    )""",
    re.VERBOSE,
)
HEADER = re.compile(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?(.*)", re.DOTALL)
DECLARATION = re.compile(r"\.([busf])(\d+)\s[^\[=]*?([\w$%]+)\s*((?:\[\d*\])*)\s*(?:=(.*))?$", re.DOTALL)
INSTRUCTION = re.compile(r"(?:@(!?[\w$%]+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")
POINTER = re.compile(r"(?:(0x[0-9A-Fa-f]+)\()?(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+(\d+))?\)?")
# nvcc reaches its headers through its bin folder, unless they are CCCL's or the system's.
TOOLKIT_HEADER = re.compile(r"/bin/\.\./|/include/cccl/|^/usr/include/")
NAME = re.compile(r"[A-Za-z_$%][\w$]*")


class Line(NamedTuple):
    """A line of the user's source. Within an inlined function, `caller` is the kernel's line that called it."""

    file: str
    line: int
    caller: "Line | None" = None

    def __str__(self) -> str:
        own = f"{self.file.rpartition('/')[2]}, line {self.line}" if self.line else "an unknown line"
        return f"{own} (called from {self.caller})" if self.caller else own


class Instruction(NamedTuple):
    """Each operand is a list: of a vector's or a call's members, of an address's base and offset, or of one name.

    A label is an instruction too, with the opcode "label".
    """

    opcode: str
    operands: list[list[str]]
    guard: str = ""
    line: Line = Line("", 0)


class Pointer(NamedTuple):
    """Bytes of an initial value that hold `size` bytes of a variable's address, from its byte `first` on."""

    offset: int
    size: int
    variable: str
    addend: int
    first: int


@dataclass
class Variable:
    name: str
    space: str
    size: int
    alignment: int
    is_external: bool = False
    initial: bytes = b""
    pointers: list[Pointer] = field(default_factory=list)


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    max_threads: int
    registers: dict[str, str] = field(default_factory=dict)  # their types
    variables: dict[str, Variable] = field(default_factory=dict)
    body: list[Instruction] = field(default_factory=list)


@dataclass
class Module:
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)


def parse(ptx: str) -> Module:
    text = IGNORED.sub(lambda found: found[1] or "", ptx)
    lines, module, body = _Lines(text), Module(), None
    for statement in STATEMENT.finditer(text):
        kind = str(statement.lastgroup)
        content = statement[kind].strip()
        if kind == "line":
            lines.read(content)
        elif kind == "header":
            if content.endswith("{"):
                body = _Body(_function(content))
                module.functions[body.function.name] = body.function
        elif body and body.scopes:
            body.read(kind, content, lines)
        elif variable := _variable(content):
            module.variables[variable.name] = variable
    if not re.search(r"\.address_size\s+64", text):
        raise Refusal("code that is not 64-bit PTX")
    return module


def literal_bits(text: str, kind: str) -> int | None:
    """A number's bits as an operand of this type, or None if it is no number."""
    if text[:2].lower() in ("0f", "0d"):
        bits, own = int(text[2:], 16), text[1].lower()
        wanted = {"f32": "f", "f64": "d"}.get(kind, own)
        value = struct.unpack(own, bits.to_bytes(struct.calcsize(own), "little"))[0]
        return bits if wanted == own else int.from_bytes(struct.pack(wanted, value), "little")
    if kind in ("f32", "f64") and re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", text):
        return int.from_bytes(struct.pack("f" if kind == "f32" else "d", float(text)), "little")
    if found := re.fullmatch(r"([-+]?)(?:(0[0-7]+)|(0[xXbB][0-9a-fA-F]+|\d+))U?", text):
        return (int(found[1] + found[2], 8) if found[2] else int(found[1] + found[3], 0)) % 2**64
    return None


def _function(header: str) -> Function:
    kind, results, name, parameters, directives = HEADER.findall(header)[0]
    bounds = re.search(r"\.(?:maxntid|reqntid)([\d,\s]+)", directives)
    max_threads = math.prod(map(int, bounds[1].split(","))) if bounds else 1024

    def declared(text: str) -> list[Variable]:
        return [variable for part in text.split(",") if (variable := _variable(part.strip()))]

    return Function(name, kind == "entry", declared(results), declared(parameters), max_threads)


def _variable(text: str) -> Variable | None:
    space, found = re.search(r"\.(global|const|shared|local|param)\b", text), DECLARATION.search(text)
    if not space or not found:
        return None
    letter, bits, name, sizes, values = found.groups()
    width, alignment = int(bits) // 8, re.search(r"\.align\s+(\d+)", text[: found.start()])
    size = width * math.prod(int(count or 0) for count in re.findall(r"\[(\d*)\]", sizes))
    variable = Variable(name, space[1], size, int(alignment[1]) if alignment else width, ".extern" in text)
    initial = bytearray()
    for value in re.findall(r"[^\s,{}]+", values or ""):
        number = literal_bits(value, letter + bits)
        if number is None:
            mask, target, addend = POINTER.findall(value)[0]
            first = (int(mask, 16).bit_length() - 1) // 8 if mask else 0
            variable.pointers.append(Pointer(len(initial), width, target, int(addend or 0), first))
        initial += (number or 0).to_bytes(8, "little")[:width]
    variable.initial, variable.size = bytes(initial), max(size, len(initial))
    return variable


class _Lines:
    """Follows the .loc directives. What was inlined from CUDA's headers belongs to the line that called it."""

    def __init__(self, text: str) -> None:
        self._files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text))
        self._known: dict[tuple[str, ...], Line] = {}
        self.current = Line("", 0)

    def read(self, directive: str) -> None:
        if not directive.startswith(".loc"):
            return
        own, *callers = re.findall(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)", directive)
        file, number = self._files.get(own[0], ""), int(own[1])
        caller = self._known.get(callers[0]) if callers else None
        if caller and (TOOLKIT_HEADER.search(file) or not number):
            self.current = caller
        elif number:
            outermost = caller and (caller.caller or caller)
            self.current = Line(file, number, None if outermost == Line(file, number) else outermost)
        self._known[own] = self.current


class _Body:
    """A function as it is read. Names that an inner scope declares get a suffix, which makes them unique."""

    def __init__(self, function: Function) -> None:
        self.function, self._opened = function, 0
        self.scopes: list[tuple[str, int, set[str]]] = [("", 0, set())]  # suffix, first instruction, names

    def read(self, kind: str, text: str, lines: _Lines) -> None:
        function, (suffix, first, names) = self.function, self.scopes[-1]
        if text == "{":
            self._opened += 1
            self.scopes.append((f"#{self._opened}", len(function.body), set()))
        elif text == "}":
            self.scopes.pop()
            if suffix and names:
                renames = {name: name + suffix for name in names}
                function.body[first:] = [renamed(instruction, renames) for instruction in function.body[first:]]
        elif kind == "label":
            names.add(text)
            function.body.append(Instruction("label", [[text]], line=lines.current))
        elif found := re.match(r"\.reg\s*\.(\w+)\s*(.*)", text, re.DOTALL):
            for stem, count in re.findall(r"([\w$%]+)(?:<(\d+)>)?", found[2]):
                declared = [f"{stem}{index}" for index in range(int(count))] if count else [stem]
                names.update(declared)
                function.registers |= dict.fromkeys((name + suffix for name in declared), found[1])
        elif text.startswith(".branchtargets"):
            function.body.append(
                Instruction("branchtargets", [function.body.pop().operands[0], NAME.findall(text)[1:]])
            )
        elif text.startswith("."):
            if variable := _variable(text):
                names.add(variable.name)
                function.variables[variable.name + suffix] = variable
        elif text:
            guard, opcode, rest = INSTRUCTION.findall(text)[0]
            operands = [_members(operand) for operand in OPERAND.findall(rest)]
            function.body.append(Instruction(opcode, operands, guard, lines.current))


def _members(operand: str) -> list[str]:
    text = "".join(operand.split())
    if text[0] == "[":
        base, _, offset = text[1:-1].partition("+")
        return [base, offset or "0"]
    return [member for member in re.split(r"[,|]", text.strip("{}()")) if member]


def renamed(instruction: Instruction, names: dict[str, str]) -> Instruction:
    def new(name: str) -> str:
        return "!" + new(name[1:]) if name.startswith("!") else names.get(name, name)

    operands = [[new(member) for member in operand] for operand in instruction.operands]
    return instruction._replace(operands=operands, guard=new(instruction.guard))
