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
        return 128 + signal.SIGINT
    except (LadderError, OSError) as error:
        status = getattr(error, "exit_status", 1)
        try:
            write_text(ERROR, json.dumps([status, str(error)]))
        except OSError:
            print(f"kernel-ladder: {error}", file=sys.stderr)
        return status
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
