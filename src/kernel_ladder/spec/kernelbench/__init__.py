"""KernelBench's problems as workloads, and its solutions as variants. See docs/kernelbench.md."""

import re
from pathlib import Path

PROBLEM_MARKS = (rb"^class Model\b", rb"^def get_inputs\b", rb"^def get_init_inputs\b")
SOLUTION_MARK = rb"^(class ModelNew\b|ModelNew *=)"
# As KernelBench's own runs name their files.
GENERATED_NAME = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel")


def is_problem(path: Path) -> bool:
    """From its text, so that finding hundreds of them imports nothing."""
    if path.suffix != ".py" or not path.is_file():
        return False
    text = path.read_bytes()
    return all(re.search(mark, text, re.MULTILINE) for mark in PROBLEM_MARKS)


def is_solution(path: Path) -> bool:
    return path.suffix == ".py" and path.is_file() and bool(re.search(SOLUTION_MARK, path.read_bytes(), re.MULTILINE))


def solves(solution: Path, problem: Path) -> bool:
    if generated := GENERATED_NAME.fullmatch(solution.stem):
        return problem.stem.startswith(f"{generated[2]}_") and problem.parent.name == f"level{generated[1]}"
    return solution.stem.casefold() == problem.stem.casefold()


def set_name(solution: Path) -> str:
    """Solutions to many problems share their folder's name, and their sample's number after the first."""
    generated = GENERATED_NAME.fullmatch(solution.stem)
    return solution.parent.name + (f"_{generated[3]}" if generated and int(generated[3]) else "")
