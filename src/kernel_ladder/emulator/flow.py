"""Passes over a whole kernel: inlining its calls, ordering its code, and giving its registers rows."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count, pairwise, product
from typing import Any, NamedTuple

from kernel_ladder.emulator.ptx import Function, Instruction, Line, Module, renamed


class Constant(NamedTuple):
    """As in program.h."""

    source: str
    value: int = 0


@dataclass
class Step:
    """An instruction of the runtime's, whose operands are still names. `fields` are those of program.h."""

    op: str
    line: Line
    outputs: list[str] = field(default_factory=list)
    inputs: list[str | Constant] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    guard: str = ""
    label: str = ""  # its own, or a branch's target

    @property
    def reads(self) -> list[str]:
        return [name for name in (*self.inputs, self.guard) if name and isinstance(name, str)]

    @property
    def leaves(self) -> bool:
        return self.op in ("BRANCH", "EXIT", "TRAP", "REFUSE") and not self.guard


def inlined(kernel: Function, module: Module) -> Function:
    """The kernel with its callees' bodies in it. Calls that are recursive, indirect or external stay calls."""
    flat = replace(kernel, registers=dict(kernel.registers), variables=dict(kernel.variables), body=[])
    numbers = count()

    def expand(body: list[Instruction], callers: tuple[str, ...]) -> Iterator[Instruction]:
        for call in body:
            results, name, arguments = call_parts(call) if call.opcode.startswith("call") else ([], "", [])
            if name not in module.functions or name in callers:
                yield call
                continue
            callee, suffix = module.functions[name], f"@{next(numbers)}"
            labels = [one.operands[0][0] for one in callee.body if one.opcode in ("label", "branchtargets")]
            own = {key: variable for key, variable in callee.variables.items() if variable.space != "shared"}
            names = {key: key + suffix for key in (*callee.registers, *own, *labels)}
            names |= zip((one.name for one in callee.results + callee.parameters), results + arguments, strict=False)
            flat.registers |= {names[key]: kind for key, kind in callee.registers.items()}
            flat.variables |= {names.get(key, key): variable for key, variable in callee.variables.items()}
            end = [["return" + suffix]]
            if call.guard:
                yield Instruction("bra", end, ("!" + call.guard).removeprefix("!!"), call.line)
            copies = [renamed(one, names) for one in callee.body]
            copies = [one._replace(opcode="bra", operands=end) if one.opcode == "ret" else one for one in copies]
            yield from expand(copies, (*callers, name))
            yield Instruction("label", end, line=call.line)

    flat.body = list(expand(kernel.body, ()))
    return flat


def call_parts(call: Instruction) -> tuple[list[str], str, list[str]]:
    """A call's results, callee and arguments."""
    has_results = len(call.operands) > 2 and call.operands[0][0].startswith("retval")
    (name,), arguments, *_ = [*call.operands[has_results:], []]
    return call.operands[0] * has_results, name, arguments


def ordered(steps: list[Step]) -> list[Step]:
    """The steps in an order in which running the hindmost lanes first reunites a warp as early as can be.

    Every path comes before the place where paths join. A loop has one branch back, after all of its body and before
    all that follows it. Branches get their `target`, and labels go.
    """
    blocks = _basic_blocks(steps)
    entry = next(iter(blocks))
    successors = {name: [step.label for step in block if step.op == "BRANCH"] for name, block in blocks.items()}
    rank = {name: index for index, name in enumerate(_reverse_postorder(entry, successors))}
    predecessors = defaultdict(list)
    for name in rank:
        for successor in successors[name]:
            predecessors[successor].append(name)
    forward = {name: [one for one in successors[name] if rank[one] > rank[name]] for name in rank}
    loops = {}
    for head in rank:
        if ends := [name for name in predecessors[head] if rank[name] >= rank[head]]:
            body = _reverse_postorder("", {**predecessors, "": ends, head: [], entry: []})
            loops[head] = ends, dict.fromkeys([head, *body[1:]])
    for head, (ends, _) in loops.items():
        latch = f"{head} again"
        blocks[latch] = [Step("BRANCH", blocks[ends[0]][-1].line, label=head)]
        for end in ends:
            forward[end].append(latch)
            for step in blocks[end]:
                step.label = latch if step.label == head else step.label
    for head, (_, members) in loops.items():
        latch = f"{head} again"
        forward[latch] = [one for name in members for one in forward[name] if one not in members and one != latch]
        forward[latch] = [one for one in forward[latch] if one.removesuffix(" again") not in members]
    code: list[Step] = []
    starts = {}
    for name, following in pairwise([*_reverse_postorder(entry, forward), ""]):
        starts[name], block = len(code), blocks[name]
        code += block[:-1] if block[-1].op == "BRANCH" and block[-1].label == following else block
    for step in code:
        if step.op == "BRANCH":
            step.fields["target"] = starts[step.label]
    return code


def _basic_blocks(steps: list[Step]) -> dict[str, list[Step]]:
    """By label. Each ends in a step that leaves it for certain."""
    blocks: dict[str, list[Step]] = {"entry": []}
    block = blocks["entry"]
    for index, step in enumerate([*steps, Step("EXIT", steps[-1].line if steps else Line("", 0))]):
        if step.op == "LABEL" or (block and (block[-1].op == "BRANCH" or block[-1].leaves)):
            name = step.label if step.op == "LABEL" else f"step {index}"
            if not (block and block[-1].leaves):
                block.append(Step("BRANCH", (block[-1] if block else step).line, label=name))
            block = blocks[name] = []
        if step.op != "LABEL":
            block.append(step)
    return blocks


def _reverse_postorder(entry: str, successors: dict[str, list[str]]) -> list[str]:
    finished, seen, stack = [], {entry}, [(entry, iter(successors[entry]))]
    while stack:
        name = next((one for one in stack[-1][1] if one not in seen), None)
        if name is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((name, iter(successors[name])))
    return finished[::-1]


def mark_vectors(steps: list[Step]) -> None:
    """Marks the accesses to words of shared memory that ptxas makes one vector access of, for the sake of the counts.

    Those are neighbours in one straight run of code, which it can prove to be aligned together. It moves
    no load past a store to shared memory, and no store past an access to any other 16 bytes of it.
    """
    groups: dict[tuple[Any, ...], dict[int, Step]] = defaultdict(dict)
    run, last, obstacles = 0, None, {"LOAD": 0, "STORE": 0}
    for step in steps:
        fields = step.fields
        run += step.op not in ("COMPUTE", "LOAD", "STORE")
        if step.op not in obstacles or fields.get("space") != "SHARED":
            continue
        place = step.op, step.inputs[0], fields["offset"][0] // 16
        obstacles["LOAD"] += step.op == "STORE"
        obstacles["STORE"] += place != last
        last = place
        if fields.get("access") in ("READ", "WRITE") and fields["size"] == 4 and len(step.outputs + step.inputs) == 2:
            groups[step.inputs[0], run, step.op, step.guard, obstacles[step.op]][fields["offset"][0]] = step
    alignments = _alignments(steps) if groups else {}
    for ((base, *_), group), size in product(groups.items(), (16, 8)):
        for start in [offset for offset in group if offset % size == 0 and alignments[base] >= size]:
            if all(word in group for word in range(start, start + size, 4)):
                first, *others = (group.pop(word) for word in range(start, start + size, 4))
                first.fields["merged_size"] = size
                for other in others:
                    other.fields["is_merged"] = True


def _alignments(steps: list[Step]) -> dict[str | Constant, int]:
    """For each value, the largest power of two, up to 16, that always divides it."""
    known: dict[str | Constant, int] = defaultdict(lambda: 16)
    for constant in (one for step in steps for one in step.inputs if isinstance(one, Constant)):
        known[constant] = math.gcd(constant.value, 16) if constant.source == "LITERAL" else 1
    for _ in range(2):  # the second pass follows values round loops
        for step in (step for step in steps if step.outputs):
            name = step.fields["compute"][0].partition(".")[0] if step.op == "COMPUTE" else ""
            given, result = [known[one] for one in step.inputs], 1
            if name in ("mov", "add", "sub", "or", "xor", "cvt", "selp"):
                result = min(given[:2])
            elif name in ("mul", "mad"):
                result = min([given[0] * given[1], *given[2:]])
            elif name == "and":
                result = max(given)
            elif name == "shl":
                shift = step.inputs[1]
                result = given[0] << (
                    min(shift.value, 4) if isinstance(shift, Constant) and shift.source == "LITERAL" else 0
                )
            known |= {output: min(known[output], result) for output in step.outputs}
    return known


def assign_rows(code: list[Step]) -> dict[str | Constant, int]:
    """Constants come first. Registers that live within one straight run of code share rows, to stay in the cache."""
    constants = [Constant("SINK"), *(one for step in code for one in step.inputs if isinstance(one, Constant))]
    rows: dict[str | Constant, int] = {one: row for row, one in enumerate(dict.fromkeys(constants))}
    numbers, rows["_"] = count(len(rows)), 0
    targets = {step.fields.get("target") for step in code if step.op == "BRANCH"}
    homes: dict[str, int] = {}  # the run that a register lives in, or -1 if it may outlive one
    last_use, run = {}, 0
    for index, step in enumerate(code):
        run += index in targets
        for name in step.reads + step.outputs:
            home, last_use[name] = homes.setdefault(name, -1 if name in step.reads else run), index
            if home != run or (step.guard and name in step.outputs):
                homes[name] = -1
    free: list[int] = []
    for index, step in enumerate(code):
        for name in step.reads + step.outputs:
            if name not in rows:
                rows[name] = free.pop() if free and homes[name] >= 0 else next(numbers)
        ended = dict.fromkeys(name for name in step.reads + step.outputs if last_use[name] == index and name != "_")
        free += [rows[name] for name in ended if homes[name] >= 0]
    return rows
