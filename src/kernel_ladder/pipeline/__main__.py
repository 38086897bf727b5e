"""Run one job of the pipeline: python -m kernel_ladder.pipeline JOB NAME."""

import json
import signal
import sys

from kernel_ladder.errors import LadderError
from kernel_ladder.files import write_text
from kernel_ladder.pipeline import jobs
from kernel_ladder.pipeline.ledger import ERROR, ORDERS


def main(job: str, name: str) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding ends the worker.
    try:
        getattr(jobs, job)(json.loads(ORDERS.read_bytes()), name)
    except KeyboardInterrupt:
        return _fail(128 + signal.SIGINT, "interrupted; the same command goes on from here")
    except (LadderError, OSError) as error:
        return _fail(getattr(error, "exit_status", 1), str(error))
    return 0


def _fail(status: int, message: str) -> int:
    """Leave the cause for the end of the run, or say it now if the disk is full."""
    try:
        write_text(ERROR, json.dumps([status, message]))
    except OSError:
        print(f"kernel-ladder: {message}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
