"""Finding variants and reading their variant.toml, without importing them."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_ladder.errors import InputError, choose
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.precision import PRECISIONS

KEY_TYPES: dict[str, type | tuple[type, ...]] = {
    "workload": str,
    "idea": str,
    "backend": str,
    "precision": str,
    "rung": int,
    "peer": bool,
    "host": str,
    "source": str,
    "pinned": bool,
    "parallel": bool,
    "jit": bool,
    "capability": str,
    "nominal_gflops": (int, float),
    "defines": dict,
    "tune": dict,
}


@dataclass(frozen=True)
class VariantSpec:
    """What a variant.toml says; docs/variants.md explains each key."""

    workload: str
    name: str
    folder: Path
    backend: str
    precision: str
    idea: str = ""
    rung: int = 1000
    peer: bool = False
    host: str | None = None
    source: Path | None = None
    pinned: bool = False
    parallel: bool = False
    jit: bool = False
    capability: str = "7.5"
    nominal_gflops: float | None = None
    defines: dict[str, Any] = field(default_factory=dict)
    tune: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def include_dirs(self) -> list[Path]:
        return [self.folder, KERNELS / "include", KERNELS]

    @property
    def host_file(self) -> Path:
        """The folder's host.py, or the shipped module that `host` names."""
        if self.host is None:
            return self.folder / "host.py"
        return KERNELS.parent.joinpath(*self.host.split(".")).with_suffix(".py")


def read_variant(folder: Path, workload: str | None = None) -> VariantSpec:
    folder = folder.resolve()
    path = folder / "variant.toml"
    try:
        spec = _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), folder, workload)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
    return spec


def list_variants(config: Config, workload: str | None = None) -> list[VariantSpec]:
    """The shipped variants and those under `kernel_dirs`, in ladder order with peers last."""
    found: dict[tuple[str, str], VariantSpec] = {}
    for root in [KERNELS, *(Path(entry).expanduser() for entry in config["kernel_dirs"])]:
        paths = [path for depth in ("", "*/", "*/*/") for path in sorted(root.glob(f"{depth}variant.toml"))]
        if not paths:
            raise InputError(f"kernel_dirs: no variant.toml in or under {root}")
        for path in paths:
            if root == KERNELS and workload not in (None, path.parent.parent.name):
                continue
            spec = read_variant(path.parent)
            if spec.workload not in config["parameters"]:
                raise InputError(f"{path}: set `workload` to one of: {', '.join(config['parameters'])}")
            other = found.setdefault((spec.workload, spec.name.casefold()), spec)
            if other.folder != spec.folder:
                raise InputError(
                    f"two {spec.workload} variants are named {spec.name!r}: {other.folder} and {spec.folder}"
                )
    specs = [spec for spec in found.values() if workload in (None, spec.workload)]
    order = list(config["parameters"])
    return sorted(specs, key=lambda spec: (order.index(spec.workload), spec.peer, spec.rung, spec.name))


def find_variant(config: Config, workload: str, name_or_folder: str) -> VariantSpec:
    """A known variant by name, or any variant by the path of its folder."""
    specs = {spec.name: spec for spec in list_variants(config, workload)}
    path = Path(name_or_folder).expanduser()
    if path.name != name_or_folder or (name_or_folder not in specs and (path / "variant.toml").is_file()):
        return read_variant(path, workload)
    return specs[choose(f"{workload} variant", name_or_folder, specs)]


def _parse(table: dict[str, Any], folder: Path, workload: str | None) -> VariantSpec:
    table = {choose("key", key, KEY_TYPES): value for key, value in table.items()}
    for key, value in table.items():
        if not isinstance(value, KEY_TYPES[key]):
            raise InputError(f"`{key}` cannot be {value!r}")
    for key, choices in (("backend", BACKENDS), ("precision", PRECISIONS)):
        if key not in table:
            raise InputError(f"set `{key}` to one of: {', '.join(choices)}")
        table[key] = choose(key, table[key], choices)
    if not table.get("capability", "7.5").removesuffix("a").replace(".", "", 1).isdecimal():
        raise InputError('`capability` must look like "7.5", or "9.0a" for that one architecture')
    for name, values in table.get("tune", {}).items():
        if not isinstance(values, list) or not values:
            raise InputError(f"[tune] {name} must list the values to try")
    declared = table.pop("workload", workload or folder.parent.name).casefold()
    if workload not in (None, declared):
        raise InputError(f"this is a variant of {declared}, not of {workload}")
    source_name = table.pop("source", BACKENDS[table["backend"]].source)
    if source_name is not None:
        table["source"] = next(
            (root / source_name for root in (folder, KERNELS) if (root / source_name).is_file()), None
        )
        if table["source"] is None:
            raise InputError(f"the kernel source {source_name} is missing")
    spec = VariantSpec(workload=declared, name=folder.name, folder=folder, **table)
    if not spec.host_file.is_file():
        raise InputError(f"the host side {spec.host or 'host.py'} is missing")
    return spec
