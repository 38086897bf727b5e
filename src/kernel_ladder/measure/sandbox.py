"""Where a stranger's code runs: a bare environment, limits, and bubblewrap or another user's account."""

import os
import pwd
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernel_ladder.backends.c import host_compiler
from kernel_ladder.backends.cuda.nvcc import cuda_tool
from kernel_ladder.errors import InputError
from kernel_ladder.files import content_key, scratch_folder
from kernel_ladder.measure.machine import ProcessFamily
from kernel_ladder.paths import KERNELS, PACKAGE
from kernel_ladder.variant.spec import VariantSpec

KEPT_NAMES: tuple[str, ...] = ("PATH", "LD_LIBRARY_PATH", "CC", "CXX", "CPATH", "LIBRARY_PATH", "LANG", "LC_ALL")
KEPT_NAMES += ("PYTHONPATH", "PYTHONHOME")
KEPT_PREFIXES = ("CUDA_", "NVCC_", "OCL_", "POCL_", "OMP_", "OPENBLAS_", "MKL_", "GOTO_", "XLA_")
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys")
SYSTEM_SETTINGS = (
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/ld.so.conf",
    "/etc/ld.so.conf.d",
    "/etc/nvcc.profile",  # Debian's nvcc finds its own parts through it
    "/etc/OpenCL",
)
# Ubuntu sets this from 24.04 on.
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
APPARMOR_REMEDY = (
    "AppArmor blocks it until you run: sudo apt install apparmor-profiles && "
    "sudo ln -s /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser /etc/apparmor.d/bwrap-userns-restrict"
)
DEVICES = ("nvidia*", "dri", "kfd", "dxg")


MAX_PROCESSES, MAX_WRITTEN_BYTES = 64, 500e6


@dataclass(frozen=True)
class Sandbox:
    scratch: Path  # for its workers' folders. Each starts with a copy of any builds/ here.
    hidden: Sequence[Path] | None  # what bubblewrap must not show; None for no bubblewrap
    time_s: float  # for one case, as `ProcessFamily.time_used_s` counts it
    memory_mb: float
    ban: object = False  # for the key: what `why_banned` goes by
    why_banned: Callable[[str], str] = lambda library: ""  # given the name of a shared library's file
    user: str | None = None  # In place of bubblewrap, root runs it as this user, to whom `hidden` must be closed.
    shown: Callable[[VariantSpec], Sequence[Path]] = lambda spec: [spec.folder]  # the files and folders of its code

    @property
    def rules(self) -> object:
        return self.hidden is not None, self.time_s, self.memory_mb, self.ban

    def admit_user(self) -> None:
        """Let `user` pass through `scratch`, and make sure of what else that user can and cannot do."""
        assert self.user is not None
        for folder in (self.scratch.parent, self.scratch):
            folder.chmod(0o711)
        prefix = _as_user(self.user)
        tried = subprocess.run([*prefix, sys.executable, "-Pc", "import kernel_ladder"], capture_output=True, text=True)
        if tried.returncode != 0:
            cause = tried.stderr.strip().rpartition("\n")[2]
            raise InputError(f"the user {self.user} cannot run this Python ({cause}); install it where all can read it")
        places = [str(path) for path in self.hidden or () if path != self.scratch]
        script = 'for place; do if [ -r "$place" -o -w "$place" -o -x "$place" ]; then echo "$place"; exit; fi; done'
        tried = subprocess.run([*prefix, "sh", "-c", script, "sh", *places], capture_output=True, text=True, check=True)
        if place := tried.stdout.strip():
            raise InputError(f"the user {self.user} can open {place}; close it with: chmod go= {shlex.quote(place)}")

    def cell_for(self, spec: VariantSpec) -> "Cell":
        return Cell(self, self.shown(spec))


class Cell:
    """One worker's own folder, which is new, so that it can learn nothing of what an earlier worker saw."""

    def __init__(self, sandbox: Sandbox, code: Sequence[Path]) -> None:
        self.sandbox, self._code = sandbox, code
        self._builds = sandbox.scratch / f"builds-{content_key(code)[:16]}"
        self._builds.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="cell-", dir=sandbox.scratch))
        for builds in filter(Path.exists, (sandbox.scratch / "builds", self._builds)):
            shutil.copytree(builds, self.folder / "builds", dirs_exist_ok=True)
        if sandbox.user:
            for path in (self.folder, *self.folder.rglob("*")):
                shutil.chown(path, sandbox.user)
            for path in (path for own in code for path in (own.parent, own, *own.rglob("*"))):
                path.chmod(0o755)
        self._own_libraries: set[str] = set()

    def launcher(self) -> list[str]:
        hidden, user = self.sandbox.hidden, self.sandbox.user
        command = sandbox_command(self._code, self.folder, hidden or (), hidden is not None and not user)
        return [*command, *_as_user(user)] if user else command

    def keep_builds(self) -> None:
        """For later workers of the same code. Call it only before any of that code has run."""
        shutil.copytree(self.folder / "builds", self._builds, dirs_exist_ok=True)

    def note_own_libraries(self, family: ProcessFamily) -> None:
        """NumPy brings a BLAS of its own, before the stranger's code runs."""
        self._own_libraries = self._libraries(family)

    def breach(self, family: ProcessFamily, is_last: bool = False) -> str:
        if len(family.look() if is_last else family.glance()) > MAX_PROCESSES:
            return f"started more than {MAX_PROCESSES} processes"
        if family.resident_bytes() > self.sandbox.memory_mb * 1e6:
            return f"over the memory limit of {self.sandbox.memory_mb:g} MB"
        if _folder_bytes(self.folder) > MAX_WRITTEN_BYTES:
            return f"wrote more than {MAX_WRITTEN_BYTES / 1e6:g} MB"
        loaded = sorted(self._libraries(family) - self._own_libraries) if is_last else ()
        return next(filter(None, map(self.sandbox.why_banned, loaded)), "")

    def _libraries(self, family: ProcessFamily) -> set[str]:
        names: set[str] = set()
        for process in family.look() if self.sandbox.ban else ():
            with suppress(OSError):
                mapped = Path(f"/proc/{process.pid}/maps").read_text(errors="replace")
                names.update(line.rpartition("/")[2] for line in mapped.splitlines())
        return names


def bubblewrap_absence() -> str:
    """Why bubblewrap cannot confine anything here, with the remedy. Empty where it can."""
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed; on Debian or Ubuntu, run: sudo apt install bubblewrap"
    with scratch_folder() as scratch:
        command = [*sandbox_command([], scratch, [], sandboxed=True), sys.executable, "-c", ""]
        tried = subprocess.run(command, capture_output=True, text=True)
    if tried.returncode == 0:
        return ""
    is_blocked = APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_bytes().strip() == b"1"
    remedy = APPARMOR_REMEDY if is_blocked else "allow user namespaces"
    return f"bubblewrap is installed but cannot start ({tried.stderr.strip()}); {remedy}"


def _as_user(name: str) -> list[str]:
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        raise InputError(f"there is no user named {name!r}") from None
    if os.geteuid() != 0 or user.pw_uid == 0:
        raise InputError("only root can run a submission as another user, who must not be root")
    return ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups", "--no-new-privs", "--"]


def sandbox_command(code: Sequence[Path], scratch: Path, hidden: Sequence[Path], sandboxed: bool) -> list[str]:
    """In the sandbox `code` can be read, `scratch` written, and nothing of `hidden`, even in a system folder."""
    dropped = [name for name in os.environ if name not in KEPT_NAMES and not name.startswith(KEPT_PREFIXES)]
    # Dropped before bubblewrap starts, because the sandbox can read the environment of its first process.
    command = ["env", *(f"--unset={name}" for name in dropped), f"--chdir={scratch}"]
    command += [f"{name}={scratch}" for name in ("HOME", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")]
    command += [f"PYTHONUSERBASE={site.getuserbase()}"]
    if not sandboxed:
        return command
    command += [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev"]
    for device in (path for pattern in DEVICES for path in sorted(Path("/dev").glob(pattern))):
        command += ["--dev-bind", str(device), str(device)]
    visible = _software()
    for path in visible:
        command += ["--ro-bind", str(path), str(path)]
    seen = _as_seen(hidden, visible)
    masks = [str(path) for path in seen if path.is_dir()]
    command += [word for path in seen if path.is_file() for word in ("--ro-bind", os.devnull, str(path))]
    command += [word for mask in masks for word in ("--tmpfs", mask)]
    command += [word for path in code for word in ("--ro-bind", str(path), str(path))]
    command += ["--bind", str(scratch), str(scratch)]
    command += ["--bind", str(scratch), "/dev/shm", "--chdir", str(scratch)]
    return [*command, *(word for place in (*masks, "/dev", "/") for word in ("--remount-ro", place)), "--"]


def _software() -> list[Path]:
    """The system, Python with its packages, this project and the compilers; each once, and never a whole home."""
    places: list[str | Path] = [*SYSTEM_FOLDERS, *SYSTEM_SETTINGS, PACKAGE, KERNELS]
    places += [sys.prefix, sys.base_prefix, site.getusersitepackages()]
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        places += os.environ.get(name, "").split(os.pathsep)
    for tool in filter(None, (sys.executable, cuda_tool("nvcc"), shutil.which(host_compiler()[0]))):
        places += [Path(tool).parent, Path(tool).parent.parent, Path(tool).resolve().parent.parent]
    found: list[Path] = []
    for path in sorted({Path(place) for place in places}):
        is_covered = any(path.is_relative_to(other) for other in found)
        if path.is_absolute() and path.exists() and not is_covered and not Path.home().is_relative_to(path):
            found.append(path)
    return found


def _as_seen(paths: Sequence[Path], visible: Sequence[Path]) -> list[Path]:
    """The places in the sandbox where `paths` would show, outermost only."""
    roots = [(str(root), f"{root.resolve()}/") for root in visible]
    seen = {
        Path(root, f"{place}/".removeprefix(real))
        for place in map(os.path.realpath, paths)
        for root, real in roots
        if f"{place}/".startswith(real) and not f"{PACKAGE}/".startswith(f"{place.rstrip('/')}/")
    }
    return [path for path in sorted(seen) if seen.isdisjoint(path.parents)]


def _folder_bytes(folder: Path) -> int:
    total = 0
    for place, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(place, name).lstat().st_size
    return total
