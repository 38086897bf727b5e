"""The conv ladder's file readers and writers. This is public: see docs/workloads/conv.md."""

from kernel_ladder.shipped.conv.workload.files import read_filters, read_input, write_coo, write_dense

__all__ = ["read_filters", "read_input", "write_coo", "write_dense"]
