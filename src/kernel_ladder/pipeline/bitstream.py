"""The job of the rule fpga_bitstream: python -m kernel_ladder.pipeline.bitstream SOURCE --board=NAME AOCX LOG."""

import json
import sys
from pathlib import Path

from kernel_ladder.backends.fpga import synthesise
from kernel_ladder.errors import LadderError
from kernel_ladder.files import write_text
from kernel_ladder.pipeline.ledger import ERROR
from kernel_ladder.spec.variants import read_variant


def main(source: str, board: str, bitstream: str, log: str) -> int:
    try:
        synthesise(read_variant(Path(source).parent), board.removeprefix("--board="), Path(bitstream), Path(log))
    except LadderError as error:
        write_text(ERROR, json.dumps([error.exit_status, str(error)]))
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
