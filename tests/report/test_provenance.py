"""What a report says of how to repeat its run."""

from dataclasses import replace

import yaml
from sample_records import (
    record,
    untimed,
)

from kernel_ladder.config import load_config
from kernel_ladder.report import provenance
from kernel_ladder.report.runs import Run
from kernel_ladder.workload.cases import list_cases


def test_the_resolved_config_gives_the_same_cases():
    config = load_config({"seed": 7, "parameters": {"gemm": {"square": {"m": 96}}}})

    def skipping(cases):
        results = [
            replace(untimed("skipped", "", case.name), parameters=case.parameters, sweep=case.sweep) for case in cases
        ]
        return [record("naive", *results, config={"seed": 7})]

    cases, points = list_cases(config, "gemm")[:2], list_cases(config, "gemm", "sweeps")
    again = load_config(yaml.safe_load(provenance.resolved_config(Run("", skipping(cases), skipping(points)))))
    assert (again["seed"], again["variants"]) == (7, ["naive"])
    assert [case for case in list_cases(again, "gemm") if case.name in again["cases"]] == cases
    assert list_cases(again, "gemm", "sweeps") == points
