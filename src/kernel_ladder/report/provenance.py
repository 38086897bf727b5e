"""Where a run's figures come from: machine, versions, data, config, and how to run it again."""

from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from kernel_ladder.measure.record import Record
from kernel_ladder.report.rows import grouped
from kernel_ladder.report.runs import Run
from kernel_ladder.report.text import duration, figure, memory, settings_text

# What belongs to a variant and not to its device.
BUILD_FACTS = ("compiler", "runtime", "flags", "libraries", "defines", "threads", "pinned")
LABELS = {
    "capability": "compute capability",
    "multiprocessors": "SMs or compute units",
    "max_shared_bytes": "max shared memory",
}
CEILING_UNITS = {"gb_s": "GB/s", "gflops": "GFLOP/s"}


def device_facts(run: Run) -> dict[str, dict[str, str]]:
    """Each device's facts as text. Of ceilings and timer floors that several variants measured, the best."""
    found = {}
    opened = [entry for record in run.all_records for entry in record.devices.items()]
    for name, entries in grouped(opened, lambda entry: entry[0]).items():
        every = [facts for _, facts in entries]
        merged = {key: value for facts in reversed(every) for key, value in facts.items() if key not in BUILD_FACTS}
        ceilings = grouped(
            (pair for facts in every for pair in facts.get("ceilings", {}).items()), lambda pair: pair[0]
        )
        merged["ceilings"] = dict(max(pairs) for pairs in ceilings.values())
        if floors := [facts["timer_floor_ms"] for facts in every if "timer_floor_ms" in facts]:
            merged["timer_floor_ms"] = min(floors)
        found[name] = dict(described_facts(merged))
    return found


def run_versions(run: Run) -> dict[str, list[str]]:
    pairs: list[tuple[str, Any]] = []
    for record in run.all_records:
        pairs += record.environment.items()
        for facts in record.devices.values():
            pairs += [(name, version) for name, version in facts.get("libraries", {}).items() if version]
            pairs += [(f"{record.backend} compiler", facts["compiler"])] if facts.get("compiler") else []
    return {
        name: sorted({str(text) for _, text in same}) for name, same in grouped(pairs, lambda pair: pair[0]).items()
    }


def build_facts(record: Record) -> dict[str, str]:
    facts = next(iter(record.devices.values()), {})
    return {key: settings_text(facts[key]) for key in BUILD_FACTS if facts.get(key)}


def data_hashes(run: Run) -> dict[str, list[str]]:
    groups = grouped((row for row in run.rows if row.result.data_sha256), lambda row: str(row.result.data_sha256))
    return {
        digest: list(dict.fromkeys(f"{row.workload}/{row.result.case}" for row in rows))
        for digest, rows in groups.items()
    }


def resolved_config(run: Run) -> str:
    """A config file that selects these variants and cases, with the settings of the newest record."""
    config = dict(max(run.records or run.all_records, key=lambda record: record.created).config)
    sections: dict[str, dict[str, Any]] = {
        "parameters": _cases(run.records),
        "sweeps": _cases(run.sweeps),
        "shapes": _cases(run.shapes),
    }
    config["workloads"] = run.workloads
    config["variants"] = list(dict.fromkeys(record.variant for record in run.records))
    names = (name for section in sections.values() for cases in section.values() for name in cases)
    config["cases"] = list(dict.fromkeys(names))
    for key, records in (("sweep_variants", run.sweeps), ("shape_variants", run.shapes)):
        ladders = grouped(records, lambda record: record.workload)
        sections[key] = {workload: [record.variant for record in own] for workload, own in ladders.items()}
    config |= {key: section for key, section in sections.items() if section}
    return yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100)


def rerun_commands(run: Run) -> list[str]:
    """What runs it all again, once the resolved config is saved as again.yaml."""
    optional = [target for target in ("shapes", "sweeps") if getattr(run, target)]
    lines = ["kernel-ladder run --configfile again.yaml"] if run.records else []
    return lines + [f"kernel-ladder run {target} --configfile again.yaml --config 'variants=[]'" for target in optional]


def mixed_settings(run: Run) -> list[str]:
    """The config keys, beside those that select what to run, on which the records disagree."""
    pairs = (pair for record in run.records for pair in record.config.items())
    differing = [key for key, same in grouped(pairs, lambda pair: pair[0]).items() if any(p != same[0] for p in same)]
    return [key for key in differing if key not in ("workloads", "variants", "cases")]


def _cases(records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """Cases as the config spells them: the points of a sweep become lists again."""
    points: dict[tuple[str, str], dict[str, dict[str, Any]]] = {}
    for record in sorted(records, key=lambda record: record.created):
        for result in record.results:
            name = result.sweep["name"] if result.sweep else result.case
            points.setdefault((record.workload, name), {})[result.case] = result.parameters
    cases: dict[str, dict[str, Any]] = {record.workload: {} for record in records}
    for (workload, name), each in points.items():
        values = grouped((pair for point in each.values() for pair in point.items()), lambda pair: pair[0])
        cases[workload][name] = {
            key: same[0][1] if all(pair == same[0] for pair in same) else [value for _, value in same]
            for key, same in values.items()
        }
    return cases


def described_facts(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """A label and a text for each of a device's facts."""
    for key, value in facts.items():
        label = LABELS.get(key, key.replace("_", " "))
        if key == "ceilings":
            for name, rate in value.items():
                suffix = next((suffix for suffix in CEILING_UNITS if name.endswith(suffix)), "")
                yield f"measured {name.removesuffix(f'_{suffix}')}", f"{figure(rate)} {CEILING_UNITS.get(suffix, '')}"
        elif key == "limits":
            yield "limit of memory", f"{figure(value['gb_s'])} GB/s"
            yield from ((f"limit in {name}", f"{figure(rate)} GFLOP/s") for name, rate in value["gflops"].items())
        elif value is None or key == "bound_gflops":
            continue
        elif key.endswith("_ms"):
            yield label.removesuffix(" ms"), duration(value)
        elif key.endswith("_bytes"):
            yield label.removesuffix(" bytes"), memory(value)
        elif key.endswith("_mhz"):
            yield label.removesuffix(" mhz"), f"{value:,.0f} MHz"
        else:
            yield label, settings_text(value)
