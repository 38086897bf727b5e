"""A rule's job: python -m kernel_ladder.pipeline CONFIG PLACE JOB ARGUMENT…, with the config as JSON."""

import json
import sys

from kernel_ladder.locks import CORES, Lock
from kernel_ladder.paths import lasting_imports

# A timed job starts while others are being timed, and even its imports would disturb them.
waits = sys.argv[3] == "benchmark" and json.loads(sys.argv[1])["exclusive"]
with Lock(CORES, is_machines=True).held("shared" if waits else "free"), lasting_imports():
    from kernel_ladder.pipeline.jobs import main

sys.exit(main(*sys.argv[1:]))
