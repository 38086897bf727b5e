"""Finding variants, which are folders, single files or functions, without importing them."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernel_ladder.backends import BACKENDS, FILE_BACKENDS, is_on_gpu
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError, choose
from kernel_ladder.paths import KERNELS
from kernel_ladder.problems import problem_format, set_name, solves
from kernel_ladder.variant.keys import checked_keys, read_keys
from kernel_ladder.variant.spec import MANIFEST, VariantSpec, starts_threads
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.ladders import Ladder, find_ladder, ladder_at, ladder_order, list_ladders
from kernel_ladder.workload.precision import PRECISIONS, satisfies
from kernel_ladder.workload.reference_peer import REFERENCE_IDEA, REFERENCE_PEER, ReferenceSolve

NAMES_WORKLOAD = re.compile(rb"(?im)^\W*workload *=")


def read_variant(
    path: Path, workload: str | Ladder | None = None, precision: str | None = None, backend: str | None = None
) -> VariantSpec:
    """A variant's folder or file. `precision` and `backend` win over its keys."""
    ladders = {workload.name: workload} if isinstance(workload, Ladder) else {}
    name = workload.name if isinstance(workload, Ladder) else workload
    return _read(path, name, checked_keys({"precision": precision, "backend": backend}), ladders)


def function_variant(
    workload: str, function: Callable[..., Any], precision: str, backend: str | None = None
) -> VariantSpec:
    """A Python `solve` as a variant, named after it."""
    keys = checked_keys({"precision": precision, "backend": backend or "numpy"})
    if BACKENDS[keys["backend"]].source:
        raise InputError(f"a Python function needs one of the back ends {', '.join(FILE_BACKENDS['.py'])}")
    code = getattr(inspect.unwrap(function), "__code__", None)
    file = Path(code.co_filename).absolute() if code else None
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    return VariantSpec(workload, name, file.parent if file else Path.cwd(), file=file, function=function, **keys)


def list_variants(config: Config, workload: str | Path | Ladder | None = None) -> list[VariantSpec]:
    """The variants in the ladders' folders and under `kernel_dirs`, in ladder order with peers last."""
    ladders = list_ladders(config)
    wanted = [find_ladder(config, workload)] if workload else list(ladders.values())
    code = {ladder.path for ladder in [*ladders.values(), *wanted]}
    paths = [path for ladder in wanted if ladder.folder for path in _variant_paths(ladder.folder, [ladder.name], 1)]
    # A workload given by its path hides another of its name, with that one's variants.
    hidden = {ladders[one.name].folder for one in wanted if one.name in ladders} - {one.folder for one in wanted}
    ladders |= {ladder.name: ladder for ladder in wanted}
    solutions: list[VariantSpec] = []
    for root in (Path(entry).expanduser() for entry in config.kernel_dirs):
        if own := _solutions(root, ladders.values()):
            solutions += [_in_set(file, ladder) for file, ladder in own if ladder in wanted]
        under = [path.resolve() for path in _variant_paths(root, list(ladders), 2)] if not own else []
        if not under and not own and not any(path and path.is_relative_to(root.resolve()) for path in code):
            raise InputError(
                f"kernel_dirs: no variant.toml in or under {root}, and no workload, no one-file variant, "
                "and no solution to a problem that is in kernel_dirs too"
            )
        paths += [path for path in under if path not in code and path.parent not in hidden]
    found: dict[tuple[str, str], VariantSpec] = {}
    for spec in [*(_read(path, None, {}, ladders) for path in dict.fromkeys(paths)), *solutions]:
        if spec.workload not in ladders:
            raise InputError(f"{_keys_file(spec.path)}: set `workload` to one of: {', '.join(ladders)}")
        other = found.setdefault((spec.workload, spec.name.casefold()), spec)
        if other.path != spec.path:
            raise InputError(f"two {spec.workload} variants are named {spec.name!r}: {other.path} and {spec.path}")
    specs = [spec for spec in found.values() if spec.workload in {ladder.name for ladder in wanted}]
    specs += [peer for ladder in wanted if _lacks_peer(ladder, specs) for peer in _built_in_peers(ladder, specs)]
    return sorted(specs, key=lambda spec: (ladder_order(spec.workload), spec.peer, spec.rung, spec.name))


def find_variant(
    config: Config,
    workload: str | Path | Ladder,
    name_or_path: str | Path,
    precision: str | None = None,
    backend: str | None = None,
) -> VariantSpec:
    """A known variant by name, or any variant by the path of its folder or file."""
    ladder, path = find_ladder(config, workload), Path(name_or_path).expanduser()
    is_file_name = path.suffix.lower() in FILE_BACKENDS or (path.suffix.lower() == ".json" and bool(ladder.suite))
    if ladder.suite and ladder.path and path.is_dir() and path.resolve() == ladder.path.parent:
        path = ladder.path
    elif path.name == name_or_path and not (path.is_file() and (is_file_name or path.resolve() == ladder.path)):
        specs = {peer.name: peer for name in PRECISIONS for peer in _problem_peers(ladder, name)}
        specs |= {spec.name: spec for spec in list_variants(config, ladder)}
        if name_or_path in specs or not (is_file_name or (path / MANIFEST).is_file()):
            spec = specs[choose(f"{ladder.name} variant", path.name, specs)]
            if spec.function or spec.problem:
                chosen = checked_keys({"precision": precision, "backend": backend})
                return replace(spec, follows_case=spec.follows_case and not precision, **chosen)
            path = spec.path
    return read_variant(path, ladder, precision, backend)


def _lacks_peer(ladder: Ladder, specs: list[VariantSpec]) -> bool:
    return not any(spec.workload == ladder.name and (spec.peer or spec.name == REFERENCE_PEER) for spec in specs)


def _solutions(root: Path, ladders: Iterable[Ladder]) -> list[tuple[Path, Ladder]]:
    """The files of a folder of solutions, each with its problem."""
    problems = [ladder for ladder in ladders if ladder.suite]
    files = sorted(root.resolve().glob("*.*")) if problems else []
    return [(file, ladder) for file in files for ladder in problems if ladder.path and solves(file, ladder.path)]


def _in_set(file: Path, ladder: Ladder) -> VariantSpec:
    return replace(read_variant(file, ladder), name=set_name(file), in_set=True)


def _built_in_peers(ladder: Ladder, specs: list[VariantSpec]) -> list[VariantSpec]:
    if not ladder.suite:
        return [_reference_peer(ladder)]
    stated = {_stated_precision(spec) for spec in specs if spec.workload == ladder.name} or {None}
    return list({peer.name: peer for precision in stated for peer in _problem_peers(ladder, precision)}.values())


def _stated_precision(spec: VariantSpec) -> str | None:
    return None if spec.follows_case else spec.precision


def _problem_peers(ladder: Ladder, precision: str | None) -> list[VariantSpec]:
    """The problem as its own solution: as its authors run it, or in the narrower class that a solution states."""
    problems = problem_format(ladder.path) if ladder.path and ladder.suite else None
    if not (problems and ladder.path):
        return []
    narrower = precision if precision in problems.PEER_PRECISIONS else None
    own = replace(read_variant(ladder.path, ladder, narrower), peer=True)
    return [
        replace(own, name=f"{name}_{narrower}" if narrower else name, idea=idea, rung=100 + place, **keys)
        for place, (name, (idea, keys)) in enumerate(problems.PEERS.items())
    ]


def _reference_peer(ladder: Ladder) -> VariantSpec:
    solve = ReferenceSolve(ladder)
    spec = replace(
        function_variant(ladder.name, solve, ladder.precision, ladder.kind.reference_backend), follows_case=True
    )
    if ladder.path:
        spec = replace(spec, folder=ladder.path.parent, file=ladder.path, function_files=tuple(ladder.code_files))
    return replace(spec, name=REFERENCE_PEER, idea=REFERENCE_IDEA, peer=True, parallel=True, rung=100)


def _variant_paths(root: Path, workloads: list[str], depth: int) -> Iterator[Path]:
    """Folders with a variant.toml, and outside them, files that start with keys. Other files are helpers."""
    is_variant = root.is_file() or (root / MANIFEST).is_file()
    if is_variant:
        yield root
    for path in sorted(root.glob("[!.]*")) if depth else ():
        if path.is_dir():
            yield from _variant_paths(path, workloads, depth - 1)
        elif not is_variant and path.suffix.lower() in FILE_BACKENDS and path.stem != "workload" and path.is_file():
            # Outside a ladder's folder there may be unrelated files, so only one that names a workload counts.
            is_in_ladder = root.resolve().name.casefold() in workloads
            if (is_in_ladder or NAMES_WORKLOAD.search(path.read_bytes())) and read_keys(path):
                yield path


def _keys_file(path: Path) -> Path:
    return path if path.suffix.lower() in FILE_BACKENDS and not path.is_dir() else path / MANIFEST


def _read(path: Path, workload: str | None, chosen: dict[str, Any], ladders: Mapping[str, Ladder]) -> VariantSpec:
    """`chosen` keys win over the variant's own."""
    path = path.resolve()
    if (ladder := ladders.get(workload or "")) and (solution := _read_solution(path, ladder, chosen)):
        return solution
    if path.name == MANIFEST:
        path = path.parent
    elif path.is_file() and path.suffix.lower() not in FILE_BACKENDS:
        raise InputError(f"{path}: a variant is a folder, or a file that ends in {', '.join(FILE_BACKENDS)}")
    keys_file = _keys_file(path)
    keys = read_keys(keys_file) | chosen
    try:
        declared = keys.pop("workload", workload or path.parent.name)
        if workload is not None and workload.casefold() != declared.casefold():
            raise InputError(f"this is a variant of {declared}, not of {workload}")
        keys |= _file_keys(path, keys) if keys_file == path else _folder_keys(path, keys)
        workload = workload or declared.casefold()
        spec = _spec(workload, {"precision": "", **keys})
        _require_code(spec)
    except InputError as error:
        raise InputError(f"{keys_file}: {error}") from None
    return spec if spec.precision else replace(spec, precision=_usual_precision(spec, ladders), follows_case=True)


def _read_solution(path: Path, ladder: Ladder, chosen: dict[str, Any]) -> VariantSpec | None:
    """None unless the file keeps the contract of the problem's set. Its folder may name its precision."""
    problems = problem_format(ladder.path) if ladder.path and ladder.suite and path.is_file() else None
    is_reference, suffix = path == ladder.path, path.suffix.lower()
    if not (problems and (is_reference or problems.is_solution(path))):
        return None
    keys: dict[str, Any] = {}
    if not is_reference:
        shared = read_keys(path.with_name(MANIFEST)) if path.with_name(MANIFEST).is_file() else {}
        keys = {"precision": shared["precision"]} if "precision" in shared else {}
        keys |= read_keys(path) if suffix in FILE_BACKENDS else {}
    keys = {key: value for key, value in (keys | chosen).items() if key != "workload"}
    if suffix == ".py" or suffix not in FILE_BACKENDS:
        keys = {"backend": "torch", "parallel": True, "jit": not is_reference} | keys
        if BACKENDS[str(keys["backend"])].library != "torch":
            return None
        keys |= {"name": path.stem, "folder": path.parent, "file": path, "script": path}
    else:
        keys |= _file_keys(path, keys)
    spec = _spec(ladder.name, {"precision": ladder.precision, **keys})
    return replace(spec, problem=ladder.path, follows_case="precision" not in keys)


def _spec(workload: str, keys: dict[str, Any]) -> VariantSpec:
    capability, _, specific = keys.get("capability", "").partition(",")
    targets = {"capability": capability.strip(), "specific": specific.strip()} if specific else {}
    spec = VariantSpec(workload, **keys | targets)
    # Built without OpenMP, a parallel loop would run on one thread, and its races would pass.
    return spec if "parallel" in keys else replace(spec, parallel=starts_threads(spec))


def _usual_precision(spec: VariantSpec, ladders: Mapping[str, Ladder]) -> str:
    """Its workload's precision. That workload is a known one, the one in whose folder it lies, or a shipped one."""
    folders = [spec.path.parent, KERNELS / spec.workload]
    near = (ladder_at(one) for one in folders if (one / "workload.py").is_file() or (one / "workload").is_dir())
    ladder = ladders.get(spec.workload) or next((one for one in near if one and one.name == spec.workload), None)
    return ladder.precision if ladder else "fp32"


def _file_keys(file: Path, keys: dict[str, Any]) -> dict[str, Any]:
    backends = FILE_BACKENDS[file.suffix.lower()]
    backend = keys.get("backend", backends[0])
    if backend not in backends:
        raise InputError(f"the back end of a {file.suffix} file is {' or '.join(backends)}, not {backend}")
    if "source" in keys:
        raise InputError("`source` is for a folder's variant.toml; this file is its own source")
    code = "source" if BACKENDS[backend].source else "script"
    return {"name": file.stem, "folder": file.parent, "file": file, "backend": backend, code: file}


def _folder_keys(folder: Path, keys: dict[str, Any]) -> dict[str, Any]:
    if "backend" not in keys:
        raise InputError(f"set `backend` to one of: {', '.join(BACKENDS)}")
    found: dict[str, Any] = {"name": folder.name, "folder": folder, "source": None}
    name = keys.get("source", BACKENDS[keys["backend"]].source)
    if name is not None:
        source = next((root / name for root in (folder, KERNELS) if (root / name).is_file()), None)
        if source is None:
            raise InputError(f"the kernel source {name} is missing")
        found["script" if source.suffix == ".py" else "source"] = source
    return found


def _require_code(spec: VariantSpec) -> None:
    calls_solve = spec.source and spec.backend in FILE_BACKENDS.get(spec.source.suffix.lower(), ())
    if not (spec.host_file.is_file() if spec.host_file else calls_solve):
        raise InputError(f"the host side {spec.host or 'host.py'} is missing")
    for folder in spec.include_dirs[1:-2]:
        if not folder.is_dir():
            raise InputError(f"`include` names {folder}, which is not a folder")


def peers_for(spec: VariantSpec, case: Case, config: Config) -> list[VariantSpec]:
    """The peers that are at least as precise: on its own kind of device if there are any, and else on the CPU."""
    if case.ladder.suite:  # A set's own baseline is the peer, whatever arithmetic its authors leave it.
        peers = _problem_peers(case.ladder, _stated_precision(spec))
        return [peer.for_case(case) for peer in peers if (peer.name, peer.path) != (spec.name, spec.path)]
    spec = spec.for_case(case)
    peers = [other.for_case(case) for other in list_variants(config, case.ladder) if other.peer]
    peers = [peer for peer in peers if peer != spec and satisfies(peer.precision, spec.precision)]
    return [peer for peer in peers if is_on_gpu(peer) == is_on_gpu(spec)] or [
        peer for peer in peers if not is_on_gpu(peer)
    ]
