"""One colour and one marker for each variant's name, the same in every plot and table of a page."""

from collections.abc import Iterable
from dataclasses import dataclass

from kernel_ladder.measure.record import Record
from kernel_ladder.report.rows import grouped

# Paul Tol's "muted" scheme and four colours of his other ones, all made for colour-blind readers.
COLOURS = (
    *("#332288", "#88CCEE", "#CC6677", "#DDCC77", "#117733", "#882255"),
    *("#44AA99", "#EE7733", "#AA4499", "#999933", "#0077BB", "#FFAABB", "#225555"),
)
PEER_COLOURS = ("#111111", "#555555", "#888888")
# Colour never stands alone. The counts share no factor, so a repeated colour gets another marker.
MARKERS = ("o", "s", "D", "^", "v", "P", "X", "p")


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    hollow: bool  # a peer

    @property
    def fill(self) -> str:
        return "white" if self.hollow else self.colour


Looks = dict[str, Look]


def assign_looks(records: Iterable[Record]) -> Looks:
    """Variants that meet in a workload get different looks; others may share one."""
    by_name = grouped(sorted(records, key=lambda record: (record.rung, record.variant)), lambda record: record.variant)
    taken: dict[tuple[str, bool], set[int]] = {}
    looks = {}
    for name, own in by_name.items():
        peer = own[0].peer
        neighbours = [taken.setdefault((record.workload, peer), set()) for record in own]
        place = min(set(range(len(by_name))).difference(*neighbours))
        for places in neighbours:
            places.add(place)
        colours = PEER_COLOURS if peer else COLOURS
        looks[name] = Look(colours[place % len(colours)], MARKERS[place % len(MARKERS)], peer)
    return looks
