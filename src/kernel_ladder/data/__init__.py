"""Datasets: known ones and users' own, and the stage that turns them into CSVs and arrays."""

from kernel_ladder.data.dataset import Dataset, arrays_path
from kernel_ladder.data.loading import load_dataset
from kernel_ladder.data.stage import check_dataset

__all__ = ["Dataset", "arrays_path", "check_dataset", "load_dataset"]
