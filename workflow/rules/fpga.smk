# An optional target: cnn's FPGA kernels synthesised for `fpga_board`. It needs Intel's aoc and takes hours.

import sys
from urllib.parse import quote

from kernel_ladder.spec.variants import read_variant
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.sources import kernel_files

FPGA_VARIANT = read_variant(KERNELS / "cnn" / "fpga")
BOARD_FOLDER = quote(settings["fpga_board"] or "no-board", safe="")


rule fpga_bitstream:
    input:
        sources=kernel_files(FPGA_VARIANT),
    output:
        bitstream=f"results/fpga/{BOARD_FOLDER}/cnn.aocx",
    log:
        f"results/logs/fpga/{BOARD_FOLDER}.log",
    conda:
        "../../envs/kernel-ladder.yaml"
    params:
        board=f"--board={settings['fpga_board'] or ''}",
        python=lambda wildcards, threads: sys.executable,
    shell:
        "{params.python:q} -P -m kernel_ladder.pipeline.bitstream {input.sources[0]:q} {params.board:q} {output.bitstream:q} {log:q}"
