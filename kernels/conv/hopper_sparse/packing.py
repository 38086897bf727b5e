"""The filters' non-zero weights as a stream of bits, which kernel.cu describes and decodes."""

import numpy as np

GAP_BITS = 5
MOST_ENTRY_BITS = GAP_BITS + 16


def encode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Gives each row's first entry and the end of the last row, the entries as 32-bit words, and an entry's bits."""
    places = np.flatnonzero(rows)
    values = rows.reshape(-1)[places].astype(np.int64)
    gaps = np.minimum(np.diff(places, prepend=-1) - 1, places % rows.shape[1])
    ends = np.cumsum((gaps >> GAP_BITS) + 1)
    longest_gap = (1 << GAP_BITS) - 1
    entries = np.full(ends.max(initial=0), longest_gap)  # What is left of these are zeros that bridge longer gaps.
    entries[ends - 1] = values << GAP_BITS | gaps & longest_gap
    firsts = np.append(0, ends)[np.searchsorted(places, np.arange(len(rows) + 1) * rows.shape[1])]

    bits = GAP_BITS + 1 + int(np.maximum(values, ~values).max(initial=0)).bit_length()
    word, shift = np.divmod(np.arange(len(entries)) * bits, 32)
    spans = np.zeros(len(entries) * bits // 32 + 2, np.int64)  # of the entries that start in each word
    np.add.at(spans, word, (entries & (1 << bits) - 1) << shift)
    return firsts.astype(np.uint32), (spans | np.roll(spans >> 32, 1)).astype(np.uint32), bits
