"""The keys that a variant may set, and the values that each takes. docs/variants.md explains them."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from kernel_ladder.errors import InputError, choose
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.precision import PRECISIONS

EXPECTED = {
    "capability": 'must look like "7.5", or "9.0a" for that one architecture, or "7.5, 9.0a" for both',
    "toolkit": 'must look like "12.4"',
    "tune": "must list the values to try",
}


class Manifest(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    workload: str | None = None
    backend: Annotated[str, AfterValidator(lambda name: choose("backend", name, BACKENDS))] | None = None
    precision: Annotated[str, AfterValidator(lambda name: choose("precision", name, PRECISIONS))] | None = None
    idea: str | None = None
    rung: int | None = None
    peer: bool | None = None
    host: str | None = None
    source: str | None = None
    pinned: bool | None = None
    parallel: bool | None = None
    jit: bool | None = None
    capability: Annotated[str, Field(pattern=r"^(\d+(\.\d+)?, *\d+\.\d+a|\d+(\.\d+)?a?)$")] | None = None
    toolkit: Annotated[str, Field(pattern=r"^\d+(\.\d+)?$")] | None = None
    nominal_gflops: float | None = None
    include: list[str] | None = None
    flags: list[str] | None = None
    defines: dict[str, Any] | None = None
    tune: dict[str, Annotated[list[Any], Field(min_length=1)]] | None = None


KEYS = list(Manifest.model_fields)


def validate(table: dict[str, Any]) -> dict[str, Any]:
    table = {choose("key", key, KEYS): value for key, value in table.items()}
    try:
        return Manifest.model_validate(table).model_dump(exclude_none=True)
    except ValidationError as error:
        key, *inner = map(str, error.errors()[0]["loc"])
        name = f"[tune] {inner[0]}" if key == "tune" and inner else f"`{key}`"
        raise InputError(f"{name} {EXPECTED.get(key, f'cannot be {table[key]!r}')}") from None
