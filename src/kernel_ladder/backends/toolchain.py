"""Running compilers, with builds keyed by content, and naming the tools that made a result."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib import metadata, util
from pathlib import Path

from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.files import atomic_path, content_key, file_sha256, write_text
from kernel_ladder.spec.sources import kernel_files
from kernel_ladder.spec.variants import VariantSpec


@cache
def tool_version(*command: str) -> str | None:
    """The line of `command --version` that holds the version, or None where there is no such tool."""
    try:
        printed = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    return next((line.strip() for line in printed.splitlines() if re.search(r"\d\.\d", line)), printed.strip())


def package_versions(*names: str) -> dict[str, str | None]:
    versions: dict[str, str | None] = {}
    for name in names:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            versions[name] = None
    return versions


def require_package(module: str, title: str, extra: str) -> None:
    if util.find_spec(module) is None:
        raise Unsupported(f"{title} is not installed; in the project's folder, run: pip install '.[{extra}]'")


def define_flags(spec: VariantSpec) -> list[str]:
    return [f"-D{name}={int(value) if isinstance(value, bool) else value}" for name, value in spec.defines.items()]


def build_variant(
    spec: VariantSpec,
    compiler: Sequence[str],
    flags: Sequence[str],
    suffix: str,
    cache_dir: str,
    target: str = "",
) -> Path:
    """Compile the variant's kernel source. `target` names whatever else the result depends on."""
    assert spec.source is not None
    all_flags = [*flags, *define_flags(spec)]
    return build(kernel_files(spec), compiler, all_flags, suffix, cache_dir, spec.include_dirs, target)


def build(
    files: Sequence[Path],
    compiler: Sequence[str],
    flags: Sequence[str],
    suffix: str,
    cache_dir: str,
    include_dirs: Sequence[Path] = (),
    target: str = "",
) -> Path:
    """Compile the first of `files`, unless the same build exists. The compiler's words go beside it, as .log."""
    key = content_key([file_sha256(path) for path in files], tool_version(*compiler), flags, target)
    artifact = Path(cache_dir).resolve() / "build" / f"{key[:24]}{suffix}"
    if artifact.is_file():
        return artifact
    with tempfile.TemporaryDirectory() as scratch:
        # nvcc hands its paths to a shell, so it is shown none of the user's: only links with plain names.
        folders = [files[0].parent, *include_dirs]
        links = [Path(scratch) / f"folder{number}" for number in range(len(folders))]
        for link, folder in zip(links, folders, strict=True):
            link.symlink_to(folder.resolve())
        # The source is a copy, since nvcc resolves a link to it. Its own folder comes first among the includes.
        source, built = Path(scratch) / re.sub(r"[^\w.-]", "_", files[0].name), Path(scratch) / f"built{suffix}"
        shutil.copyfile(files[0], source)
        command = [*compiler, *(f"-I{link}" for link in links), "-o", str(built), str(source), *flags]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        printed = re.sub(rf"{re.escape(scratch)}/(folder\d+/)?", "", done.stdout)
        if done.returncode != 0:
            raise VariantError(compiler_message(printed))
        write_text(artifact.with_suffix(".log"), printed)
        with atomic_path(artifact) as partial:
            shutil.copy(built, partial)
    return artifact


def compiler_message(printed: str) -> str:
    """The compiler's words from its first error on."""
    lines = printed.strip().splitlines()
    first = next((index for index, line in enumerate(lines) if re.search(r"\b(error|fatal)\b", line)), 0)
    return "does not compile: " + "\n".join(lines[first : first + 20])
