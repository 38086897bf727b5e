import numpy as np

from kernel_ladder.arrays import PART_BYTES, fill_bytes, host_digest


def test_every_part_of_a_large_array_is_filled_and_hashed():
    array = np.zeros(2 * PART_BYTES + 5, np.uint8)
    fill_bytes(array, 7)
    assert (array == 7).all()
    digests = {host_digest(array), host_digest(array.copy())}
    assert len(digests) == 1
    for place in (1, PART_BYTES - 1, PART_BYTES, len(array) - 2):
        array[place] = 0
        digests.add(host_digest(array))
    assert len(digests) == 5
