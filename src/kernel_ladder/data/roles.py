"""What the name of a file or an array says that it holds."""

import re
from collections.abc import Mapping

_PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test", "t10k": "test"}
_SIDES = {"x": "x", "images": "x", "y": "y", "labels": "y"}
# A CSV such as train_data.csv has both sides, but an array has one.
ARRAY_SIDES = (
    _SIDES
    | dict.fromkeys(["image", "imgs", "data", "features"], "x")
    | dict.fromkeys(["label", "target", "targets"], "y")
)


def words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.casefold())


def role(name: str, sides: Mapping[str, str] = _SIDES) -> str:
    """Such as "train_x", "test", "y", or "" for a name that says nothing."""
    found = [sorted({known[word] for word in words(name) if word in known}) for known in (_PARTS, sides)]
    return "_".join(found[0] + found[1])
