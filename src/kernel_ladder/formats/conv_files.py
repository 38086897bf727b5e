"""The released path of the conv ladder's file readers and writers."""

from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.ladders import find_ladder

_files = find_ladder({"kernel_dirs": []}, KERNELS / "conv").module.files
read_filters, read_input = _files.read_filters, _files.read_input
write_coo, write_dense = _files.write_coo, _files.write_dense

__all__ = ["read_filters", "read_input", "write_coo", "write_dense"]
