"""A problem's module-level sizes: reading them, and running its file with others in their place."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

CHANGES = "__changed_sizes__"


def read_sizes(path: Path) -> dict[str, Any]:
    """The numbers, and tuples of them, that depend on no other name. Those that do will follow a change."""
    found: dict[str, Any] = {}
    for statement in ast.parse(path.read_bytes(), str(path)).body:
        if isinstance(statement, ast.Assign) and not _names(statement.value):
            with suppress(ArithmeticError, TypeError, ValueError):
                exec(compile(ast.Module([statement], []), str(path), "exec"), {}, found)
    return {name: value for name, value in found.items() if is_size(value)}


def is_size(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(type(item) is int for item in value)
    return isinstance(value, int | float)


def run_with(path: Path, sizes: Mapping[str, Any]) -> dict[str, Any]:
    """The file's globals. Each of `sizes` is set again straight after the statement that sets it."""
    own, body = read_sizes(path), []
    for statement in ast.parse(path.read_bytes(), str(path)).body:
        body.append(statement)
        if isinstance(statement, ast.Assign) and not _names(statement.value):
            for name in sorted({name for target in statement.targets for name in _names(target)} & set(sizes)):
                body += ast.parse(f"{name} = {CHANGES}[{name!r}]").body
    # A tuple has become a list on its way through JSON.
    changes = {
        name: type(own[name])(value) if isinstance(value, list | tuple) else value
        for name, value in sizes.items()
        if name in own
    }
    names = {"__name__": "problem", "__file__": str(path), CHANGES: changes}
    exec(compile(ast.Module(body, []), str(path), "exec"), names)
    return names


def _names(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
