from kernel_ladder.data.formats.conv_files import read_filters, read_input, write_coo, write_dense

__all__ = ["read_filters", "read_input", "write_coo", "write_dense"]
