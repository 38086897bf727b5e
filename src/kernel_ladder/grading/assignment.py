"""An assignment: its cases, rules and marks, as assignment.toml gives them. docs/grading.md explains each key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from kernel_ladder.config import Config
from kernel_ladder.documents import parse_toml
from kernel_ladder.errors import InputError, choose
from kernel_ladder.measure.verdict import Clock
from kernel_ladder.paths import KERNELS
from kernel_ladder.variant.finding import find_variant, read_variant
from kernel_ladder.workload import as_plain
from kernel_ladder.workload.cases import Case, list_cases
from kernel_ladder.workload.ladders import Ladder, find_ladder
from kernel_ladder.workload.precision import PRECISIONS

ASSIGNMENT_FILE, PUBLIC_FILE = "assignment.toml", "public.toml"
CLOCKS: dict[str, Clock] = {"kernel": "kernel", "total": "with_transfers"}
Positive = Annotated[float, Field(gt=0, lt=1e9)]


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Limits(_Table):
    time_s: Positive = 60.0
    memory_mb: Positive = 8000.0
    size_mb: Positive = 20.0


class _Part(_Table):
    name: Annotated[str, Field(min_length=1)]
    points: Annotated[float, Field(ge=0)]


class Correct(_Part):
    kind: Literal["correct"] = "correct"
    cases: list[str] = []


class Sanitizer(_Part):
    kind: Literal["sanitizer"] = "sanitizer"


class Timed(_Part):
    case: str
    clock: Literal["kernel", "total"] = "kernel"


class Faster(Timed):
    kind: Literal["faster"] = "faster"
    than: str
    factor: Positive = 1


class Ranking(Timed):
    kind: Literal["ranking"] = "ranking"
    by: Literal["rank", "time", "log_time"] = "rank"
    last: float = 0
    floor: str | None = None

    @model_validator(mode="after")
    def _check_last(self) -> Self:
        if self.last > self.points:
            raise ValueError("`last` must not be above `points`")
        return self


class Manual(_Part):
    kind: Literal["manual"] = "manual"
    file: str


Part = Correct | Sanitizer | Faster | Ranking | Manual


class Manifest(_Table):
    title: str = ""
    workload: str
    precision: str | None = None
    starter: str = "starter"
    hand_in: list[str] = []
    ban_libraries: bool | list[str] = False
    allow_declines: bool = False
    limits: Limits = Limits()
    public: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    hidden: dict[str, dict[str, Any]] = {}
    marks: Annotated[list[Annotated[Part, Field(discriminator="kind")]], Field(min_length=1)]
    teams: dict[str, Annotated[list[str], Field(min_length=1)]] = {}


@dataclass(frozen=True)
class Rules:
    """What every submission is held to. With no `starter`, each is a whole variant."""

    ladder: Ladder
    precision: str
    limits: Limits
    ban_libraries: bool | list[str] = False
    allow_declines: bool = True
    starter: Path | None = None
    hand_in: tuple[str, ...] = ()


@dataclass(frozen=True)
class Assignment:
    title: str
    rules: Rules
    public: list[Case]
    hidden: list[Case]
    parts: list[Part]
    teams: dict[str, list[str]]
    folder: Path | None = None

    @property
    def cases(self) -> dict[str, Case]:
        """The public ones run first, so that what a submission prints on them cannot give a hidden one away."""
        return {case.name: case for case in [*self.public, *self.hidden]}

    @property
    def rankings(self) -> list[Ranking]:
        """An assignment that gives no marks for a place still has a leaderboard."""
        own = [part for part in self.parts if isinstance(part, Ranking)]
        return own or [Ranking(name="Speed", points=0, case=self.public[0].name)]

    def is_hidden(self, case: str) -> bool:
        return any(case == one.name for one in self.hidden)

    def label(self, case: str) -> str:
        """What students may call a case. A hidden one's name could give its shape away."""
        names = [one.name for one in self.hidden]
        return f"hidden case {names.index(case) + 1}" if case in names else f"case {case}"


def is_shipped(ladder: Ladder) -> bool:
    return bool(ladder.path and ladder.path.is_relative_to(KERNELS))


def public_workload(ladder: Ladder) -> str:
    """What it is called in the assignment's folder and in the starter's."""
    return ladder.name if is_shipped(ladder) or not ladder.path else f"{ladder.name}/{ladder.path.name}"


def public_parameters(assignment: Assignment, case: Case) -> dict[str, Any]:
    """As the starter has them: it holds the assignment's files that they name in cases/."""
    parameters = {key: value for key, value in as_plain(case.parameters).items() if value is not None}
    for key, value in parameters.items():
        if isinstance(value, str) and assignment.folder in Path(value).parents:
            parameters[key] = f"cases/{Path(value).relative_to(assignment.folder or '')}"
    return parameters


def manifest_at(place: str | Path) -> Path | None:
    """The manifest that a path names, if it is an assignment's folder or file."""
    path = Path(place).expanduser()
    if path.suffix.lower() == ".toml":
        return path
    return path / ASSIGNMENT_FILE if (path / ASSIGNMENT_FILE).is_file() else None


def read_manifest(path: Path) -> Manifest:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return Manifest.model_validate(parse_toml(text, str(path)))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValidationError as error:
        faults = [
            f"{'.'.join(str(key + 1 if isinstance(key, int) else key) for key in fault['loc'])}: "
            + ("no such key" if fault["type"] == "extra_forbidden" else fault["msg"])
            for fault in error.errors()
        ]
        raise InputError(f"{path}: {'; '.join(faults[:4])}") from None


def load_assignment(path: Path, config: Config) -> Assignment:
    manifest, folder = read_manifest(path), path.resolve().parent
    try:
        own = folder / Path(manifest.workload).expanduser()
        ladder = find_ladder(config, own if own.suffix == ".py" or "/" in manifest.workload else manifest.workload)
        public, hidden = (
            [_case(config, ladder, folder, name, values) for name, values in table.items()]
            for table in (manifest.public, manifest.hidden)
        )
        names = [case.name for case in [*public, *hidden]]
        _refuse_duplicates("cases", names)
        _refuse_duplicates("parts of the marks", [part.name for part in manifest.marks])
        _refuse_duplicates("team members", [member for members in manifest.teams.values() for member in members])
        starter = read_variant(folder / manifest.starter, ladder)
        code = starter.source or starter.host_file
        if code is None or not code.is_relative_to(starter.folder):
            raise InputError(f"{manifest.starter} must hold the source that students fill in")
        precision = choose("precision", manifest.precision or starter.precision, PRECISIONS)
        hand_in = tuple(dict.fromkeys([code.relative_to(starter.folder).as_posix(), *manifest.hand_in]))
        parts = [_resolved(part, names, ladder, config, starter.backend) for part in manifest.marks]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    bans, declines = manifest.ban_libraries, manifest.allow_declines
    rules = Rules(ladder, precision, manifest.limits, bans, declines, starter.folder, hand_in)
    return Assignment(manifest.title or folder.name, rules, public, hidden, parts, manifest.teams, folder)


def _case(config: Config, ladder: Ladder, folder: Path, name: str, values: dict[str, Any]) -> Case:
    """It starts from the workload's case of the same name, or else from its first. Paths start from `folder`."""
    known = list_cases(config, ladder)
    base = next((case for case in known if case.name.casefold() == name.casefold()), known[0])
    files = {
        key: str(folder / value)
        for key, value in values.items()
        if isinstance(value, str) and value and (folder / value).exists()
    }
    case = Case(ladder, name, base.changed(values | files).parameters)
    case.instance()
    return case


def _resolved(part: Part, cases: list[str], ladder: Ladder, config: Config, backend: str) -> Part:
    if isinstance(part, Correct):
        part.cases = list(dict.fromkeys(choose("case", name, cases) for name in part.cases or cases))
    if isinstance(part, Timed):
        part.case = choose("case", part.case, cases)
    if rival := rival_of(part):
        find_variant(config, ladder, rival)
    if isinstance(part, Sanitizer) and backend not in ("c", "cuda"):
        raise InputError(f"there are sanitizers for c and cuda, and the starter's back end is {backend}")
    return part


def rival_of(part: Part) -> str | None:
    """The variant whose time the part needs."""
    return part.than if isinstance(part, Faster) else part.floor if isinstance(part, Ranking) else None


def _refuse_duplicates(kind: str, names: list[str]) -> None:
    folded = [name.casefold() for name in names]
    if twice := [name for name in names if folded.count(name.casefold()) > 1]:
        raise InputError(f"two {kind} are named {twice[0]!r}")
