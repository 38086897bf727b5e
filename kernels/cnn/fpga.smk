# An optional target: cnn's FPGA kernels synthesised for `fpga_board`. It needs Intel's aoc and takes hours.

from urllib.parse import quote

from kernel_ladder.paths import ROOT

BOARD_FOLDER = quote(settings["fpga_board"] or "no-board", safe="")


rule fpga_bitstream:
    input:
        sources=lambda wildcards: [ROOT / "kernels/cnn/fpga/kernel.cl", ROOT / "kernels/cnn/network.h"],
    output:
        bitstream=f"results/fpga/{BOARD_FOLDER}/cnn.aocx",
    log:
        job=f"results/logs/fpga/{BOARD_FOLDER}-job.log",
        aoc=f"results/logs/fpga/{BOARD_FOLDER}.log",
    conda:
        ENVIRONMENT
    params:
        job=ladder_job,
    shell:
        "{params.job} bitstream cnn fpga {output.bitstream:q} {log.aoc:q} > {log.job:q}"
