"""One record as a few lines in the terminal."""

from kernel_ladder.measure.record import CLOCKS, Record, Result


def print_record(record: Record) -> None:
    for result in record.results:
        device = f" on {result.device}" if result.device else ""
        print(f"{record.workload} {record.variant}, case {result.case}{device}: {result.status}")
        for label, text in _lines(record, result):
            print(f"  {label:<12}{text}")


def _lines(record: Record, result: Result) -> list[tuple[str, str]]:
    if result.compute is None:
        return [("reason", result.reason)]
    lines = []
    for clock in CLOCKS:
        if timing := getattr(result, clock):
            spread = f"{timing.low_ms:.4g} to {timing.high_ms:.4g}, {len(timing.samples_ms)} samples"
            lines.append((clock.replace("_", " "), f"{timing.median_ms:.4g} ms ({spread})"))
        if clock == "transfer" and timing and timing.median_ms:
            lines.append(("their sum", f"{result.compute.median_ms + timing.median_ms:.4g} ms"))
    rate = f"{(result.flops or 0) / result.compute.median_ms / 1e6:,.1f} GFLOP/s"
    share = f", {result.limit_ms / result.compute.median_ms:.1%} of the physical limit" if result.limit_ms else ""
    lines += [("rate", rate + share), ("error", f"{result.error:.2g} ({record.precision})")]
    score = result.score
    if "correct" in score:
        lines.append(("accuracy", f"{score['correct']:.0f}/{score['count']:.0f} ({score['accuracy']:.2%})"))
    if "loss" in score:
        lines.append(("loss", f"{score['loss']:.4g}"))
    return lines + [("note", flag) for flag in result.flags]
