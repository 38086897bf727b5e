"""Getting a known dataset: from a verified copy on disk, or else from the first mirror that has one."""

import hashlib
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernel_ladder import paths
from kernel_ladder.data.array_files import IMAGES, LABELS, idx_header, read_idx
from kernel_ladder.data.dataset import KNOWN, Dataset, known_name, make_dataset
from kernel_ladder.data.opening import in_units
from kernel_ladder.errors import InputError, LadderError
from kernel_ladder.files import atomic_path

DOWNLOADS = Path("data/downloads")
MAX_DOWNLOAD = 64 << 20  # the largest known file is 45 MiB unpacked


class MirrorError(Exception):
    """Why one mirror did not deliver."""


def fetch(name: str, config: Mapping[str, Any]) -> Dataset:
    arrays = []
    for file, sha256 in KNOWN[name].items():
        array = None if config.get("force_download") else _copy_on_disk(name, file, sha256)
        if array is None:
            target = DOWNLOADS / name / f"{file}.gz"
            array = _download(target, sha256, _mirrors(name, config), config["download_timeout"])
        arrays.append(array)
    return make_dataset(*arrays)


def _mirrors(name: str, config: Mapping[str, Any]) -> Sequence[str]:
    mirrors = config.get("mirrors") or []
    if isinstance(mirrors, Mapping):
        mirrors = next((urls for key, urls in mirrors.items() if known_name(key) == name), [])
    return [mirrors] if isinstance(mirrors, str) else mirrors


def _verified(path: Path, sha256: str) -> NDArray[np.uint8]:
    array = read_idx(path, IMAGES if "idx3" in path.name else LABELS)
    digest = hashlib.sha256(idx_header(array.shape))
    digest.update(array.data)
    if digest.hexdigest() != sha256:
        raise InputError(f"{path}: has the wrong checksum")
    return array


def _copy_on_disk(name: str, file: str, sha256: str) -> NDArray[np.uint8] | None:
    # A dict, since the first two are one folder in a checkout.
    for folder in dict.fromkeys([paths.ROOT / "data", Path.cwd() / "data", DOWNLOADS]):
        for path in (folder / name / f"{file}.gz", folder / name / file):
            if path.exists():
                try:
                    return _verified(path, sha256)
                except InputError as error:
                    print(f"Not using {error}", file=sys.stderr)
    return None


def _download(target: Path, sha256: str, mirrors: Sequence[str], timeout: float) -> NDArray[np.uint8]:
    failures = []
    for mirror in mirrors:
        url = f"{mirror.rstrip('/')}/{target.name}"
        try:
            with atomic_path(target) as copy:
                _transfer(url, copy, timeout)
                return _verified(copy, sha256)
        except (MirrorError, InputError) as error:
            failures.append(f"{url}: {str(error).removeprefix(f'{copy}: ')}")
        except OSError as error:
            raise LadderError(f"cannot write {target}: {error.strerror}") from None
    causes = "".join(f"\n  {failure}" for failure in failures) or "\n  `mirrors` lists none for it"
    raise LadderError(
        f"cannot download {target.name}:{causes}\n"
        f"Put a copy in {target.parent}, or set `mirrors` to a list of base URLs that have it."
    )


def _transfer(url: str, path: Path, timeout: float) -> None:
    import requests
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

    deadline = time.monotonic() + timeout
    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
    try:
        with (
            requests.get(url, stream=True, timeout=timeout) as response,
            Progress(*columns, console=Console(stderr=True)) as progress,
            path.open("wb") as file,
        ):
            response.raise_for_status()
            task = progress.add_task(
                url.rpartition("/")[2], total=int(response.headers.get("Content-Length", 0)) or None
            )
            for block in response.iter_content(1024):
                progress.advance(task, file.write(block))
                if file.tell() > MAX_DOWNLOAD:
                    raise MirrorError(f"larger than the limit of {in_units(MAX_DOWNLOAD)}")
                if time.monotonic() > deadline:
                    raise TimeoutError
    except requests.HTTPError:
        raise MirrorError(f"HTTP {response.status_code} {response.reason}") from None
    except requests.exceptions.ChunkedEncodingError:
        raise MirrorError("the transfer was cut off") from None
    except (requests.RequestException, TimeoutError, ValueError) as error:
        if time.monotonic() > deadline:
            raise MirrorError(f"not done after download_timeout ({timeout:g} s)") from None
        raise MirrorError(f"cannot be reached ({type(error).__name__})") from None
