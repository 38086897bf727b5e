"""What a file is, by its first bytes: to pick its reader, or to say why it has none."""

import re
from pathlib import Path

from kernel_ladder.data.formats.image_limits import MAX_TOTAL_PIXELS
from kernel_ladder.data.formats.opening import open_bytes

ACCEPTED = (
    "A dataset is a CSV, Parquet or .npz file, or a folder with one of those, a train and a test one, "
    "the four IDX files, or {train,test}_{x,y} as .csv or .npy"
)
NPZ, NPY, PARQUET, IDX = "a NumPy archive", "a single NumPy array", "a Parquet file", "one of four IDX files"
_UNPACK = ", to be unpacked first"
_KINDS = {
    rb"PK\x03\x04.{26}[^\0]*?\.npy": NPZ,
    rb"\x93NUMPY": NPY,
    rb"PAR1\x15": PARQUET,
    rb"\0\0[\x08-\x0e][\x01-\x04]": IDX,
    rb"PK\x03\x04.*(\[Content_Types\]|_rels/|docProps/|xl/|opendocument)": "a spreadsheet, to be saved as CSV",
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook, to be saved as CSV",
    rb"PK\x03\x04.*data\.pkl": "a PyTorch file",
    rb"PK\x03\x04": f"a zip archive{_UNPACK}",
    rb".{257}ustar": f"a tar archive{_UNPACK}",
    rb"7z\xbc\xaf|Rar!\x1a": f"a 7z or RAR archive{_UNPACK}",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": f"packed with bzip2, xz or zstd{_UNPACK}",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"MATLAB \d": "a MATLAB file",
    rb"\x89HDF": "an HDF5 file",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow or Feather file",
    rb"SQLite format": "an SQLite database",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": "a single picture",
    rb"%PDF-": "a PDF document",
    rb"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the data",
    rb"(?i)\s*<(!doctype|html|\?xml)": "an HTML or XML page, as a failed download leaves",
    rb"\s*(\{\s*\"|\[\s*[\[{])": "JSON",
}


def file_kind(path: Path) -> str | None:
    """None for anything else, which CSV is."""
    with open_bytes(path, 16 * MAX_TOTAL_PIXELS) as file:
        start = file.read(512)
    return next((kind for pattern, kind in _KINDS.items() if re.match(pattern, start, re.DOTALL)), None)
