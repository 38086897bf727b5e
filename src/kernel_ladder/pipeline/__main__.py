"""Run one job of the pipeline: python -m kernel_ladder.pipeline CONFIG PLACE JOB ARGUMENT…, with the config as JSON."""

import json
import os
import signal
import sys

from kernel_ladder.errors import LadderError
from kernel_ladder.pipeline import jobs
from kernel_ladder.pipeline.workarounds import leave_cause


def main(config: str, place: str, job: str, *arguments: str) -> int:
    os.environ.pop("MPLBACKEND", None)  # A notebook's names a package that this Python may lack.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding ends the worker.
    try:
        getattr(jobs, job)(json.loads(config), place, *arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return leave_cause(128 + signal.SIGINT, "interrupted; the same command goes on from here")
    except (LadderError, OSError) as error:
        return leave_cause(getattr(error, "exit_status", 1), str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
