"""The config's keys and their types. Each description finishes the sentence "KEY must be …".

`python -m kernel_ladder.spec.settings` prints them as workflow/schemas/config.schema.yaml.
"""

from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, create_model

Text = Annotated[str, Field(min_length=1)]
Names = list[Text], "a list of names"
Switch = bool, "true or false"
Fraction = Annotated[float, Field(gt=0, lt=1)], "a number between 0 and 1"
Seconds = Annotated[float, Field(gt=0, le=1e6)], "a number of seconds, above 0 and up to 1,000,000"
Folder = Text, "a folder"
MaybeText = str | None, "text or null"
Cases = dict[str, dict[str, dict[str, Any] | None]], "nested as {workload: {case: {parameter: value}}}"
Variants = dict[str, list[Text]], "nested as {workload: [variant, …]}"

KEYS: dict[str, tuple[Any, str]] = {
    "workloads": Names,
    "variants": Names,
    "cases": Names,
    "kernel_dirs": (list[Text], "a list of folders"),
    "require_gpu": Switch,
    "dataset": (Text, "a dataset's name, a folder or a file"),
    "dataset_split": MaybeText,
    "csv_layout": (Literal["rows", "flat"], "rows or flat"),
    "label_column": (int | str | None, "a column's name or number"),
    "pixel_max": (Annotated[float, Field(gt=0, allow_inf_nan=False)] | None, "a number above 0, or null"),
    "test_fraction": Fraction,
    "seed": (Annotated[int, Field(ge=0)], "a whole number, 0 or more"),
    "force_download": Switch,
    "download_timeout": Seconds,
    "mirrors": (list[Text] | dict[str, list[Text] | str], "a list of URLs, or such a list for each dataset"),
    "time_budget_s": Seconds,
    "target_interval": Fraction,
    "pass_budget_s": Seconds,
    "time_limit_s": Seconds,
    "cpu_threads": (Annotated[int, Field(ge=1, le=4096)] | None, "a whole number from 1 to 4096, or null"),
    "guard_bytes": (Annotated[int, Field(ge=0, le=1 << 24, multiple_of=256)], "a multiple of 256, from 0 to 16777216"),
    "exclusive": Switch,
    "tolerated_load": (Annotated[float, Field(ge=0, le=1e6)] | None, "a number of cores, or null"),
    "cache_dir": Folder,
    "tuning_dir": Folder,
    "build_capability": (Annotated[str, Field(pattern=r"^\d+\.\d$")] | None, "a capability such as 7.5, or null"),
    "opencl_devices": Names,
    "openacc_builds": MaybeText,
    "fpga_board": MaybeText,
    "fpga_binary": MaybeText,
    "parameters": Cases,
    "sweeps": Cases,
    "sweep_variants": Variants,
    "shapes": Cases,
    "shape_variants": Variants,
}


def schema() -> dict[str, Any]:
    fields: dict[str, Any] = {key: (hint, Field(description=text)) for key, (hint, text) in KEYS.items()}
    found = create_model("Config", **fields).model_json_schema()["properties"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "additionalProperties": False,
        "properties": {key: {word: found[key][word] for word in found[key] if word != "title"} for key in found},
    }


if __name__ == "__main__":
    print("# Made by: python -m kernel_ladder.spec.settings")
    print(yaml.safe_dump(schema(), sort_keys=False, allow_unicode=True, default_flow_style=None, width=120), end="")
