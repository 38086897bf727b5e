"""One result as a few labelled lines, for a terminal or a notebook."""

from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.measure.verdict import time_ratio, verdict
from kernel_ladder.report.units import figure


def print_record(record: Record) -> None:
    for result in record.results:
        print(heading(record, result))
        for label, text in result_lines(record, result):
            print(f"  {label:<12}{text}")


def heading(record: Record, result: Result) -> str:
    device = f" on {result.device}" if result.device else ""
    return f"{record.workload} {record.variant}, case {result.case}{device}: {result.status}"


def result_lines(record: Record, result: Result) -> list[tuple[str, str]]:
    kernel = result.kernel
    if result.status == "checked":
        error = (
            [] if result.error is None else [("error", f"{result.error:.2g} ({result.precision or record.precision})")]
        )
        notes = [("note", note) for note in (result.reason, *result.flags) if note]
        return [("kernel", "not timed: it gave the right answers on an emulator"), *error, *notes]
    if kernel is None:
        return [("reason", result.reason)]
    lines = [("kernel", _spread(kernel) + ("" if result.unit == "call" else f", for each {result.unit}"))]
    if result.preparation and result.compute:
        lines += [("preparation", _spread(result.preparation)), ("compute", _spread(result.compute))]
    if result.constants_ms is not None:
        lines.append(("constants", f"{result.constants_ms:.4g} ms, once"))
    if result.transfer and result.transfer.median_ms:
        lines.append(("transfer", _spread(result.transfer)))
        lines.append(("their sum", f"{kernel.median_ms + result.transfer.median_ms:.4g} ms, kernel and transfer"))
    if result.end_to_end:
        lines.append(("end to end", _spread(result.end_to_end)))
    rates = [(result.flops, "GFLOP/s"), (result.bytes, "GB/s")]
    rate = ", ".join(f"{figure(amount / kernel.median_ms / 1e6)} {unit}" for amount, unit in rates if amount)
    share = f", {result.limit_ms / kernel.median_ms:.1%} of the physical limit" if result.limit_ms else ""
    lines += [("rate", rate + share), ("error", f"{result.error:.2g} ({result.precision or record.precision})")]
    score = dict(result.score)
    if {"correct", "count", "accuracy"} <= set(score):
        lines.append(("accuracy", f"{score.pop('correct'):.0f}/{score.pop('count'):.0f} ({score.pop('accuracy'):.2%})"))
    lines += [(name, f"{value:.4g}") for name, value in score.items()]
    return lines + [("declined", shape) for shape in result.declined] + [("note", flag) for flag in result.flags]


def against_line(result: Result, rival: Record) -> str:
    other = rival.worst
    if not (result.kernel and other.kernel):
        return f"no evidence against {rival.variant}, since one of them has no time"
    ratio, word = time_ratio(result, other), verdict(result, other)
    where = "" if other.device == result.device else f" on {other.device}"
    name = f"{rival.variant}{where} ({other.kernel.median_ms:.4g} ms)"
    if word == "no evidence":
        return f"no evidence against {name}: {result.disturbed or other.disturbed}"
    if word == "tie":
        return f"a tie with {name}: {ratio.low:.3f} to {ratio.high:.3f} times its time"
    factors = sorted(bound if word == "slower" else 1 / bound for bound in ratio)
    return f"{factors[1]:,.2f}× {word} than {name}: from {factors[0]:,.2f}× to {factors[2]:,.2f}×"


def _spread(timing: Timing) -> str:
    return f"{timing.median_ms:.4g} ms ({timing.low_ms:.4g} to {timing.high_ms:.4g}, {len(timing.samples_ms)} samples)"
