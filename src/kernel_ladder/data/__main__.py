"""The jobs of workflow/rules/data.smk. Progress goes to standard error, and the log to standard output."""

import argparse
import json
import os
import signal
import sys
import time
from pathlib import Path

from kernel_ladder.data.stage import download_source, make_arrays, make_csvs
from kernel_ladder.errors import LadderError


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["download", "csv", "arrays"])
    parser.add_argument("input", help="a known dataset, a source file, or any file in the CSV folder")
    parser.add_argument("output", type=Path, help="the source file, or any file in the folder to write")
    parser.add_argument("--layout", default="rows")
    parser.add_argument("--force", type=json.loads, default=False, help="true or false")
    parser.add_argument("--options", type=json.loads, default={}, help="stage.download_options")
    return parser.parse_args()


def _run(job: argparse.Namespace) -> None:
    try:
        if job.job == "download":
            download_source(job.input, job.output, job.options | {"force_download": job.force})
        elif job.job == "csv":
            make_csvs(Path(job.input), job.output.parent, job.layout, job.options)
        else:
            make_arrays(Path(job.input).parent, job.output.parent)
    except OSError as error:
        raise LadderError(f"cannot write to {job.output.parent}: {error.strerror}") from None


def main() -> int:
    job = _arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwinding removes the partial file
    start = time.monotonic()
    try:
        _run(job)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except LadderError as error:
        print(f"kernel-ladder: {error}", file=sys.stderr)
        if not os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno()):
            print(f"kernel-ladder: {error}")
        return error.exit_status
    print(f"{job.job}: wrote to {job.output.parent} in {time.monotonic() - start:.1f} s")
    return 0


if __name__ == "__main__":
    sys.exit(main())
