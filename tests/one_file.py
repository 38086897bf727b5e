"""Small workloads and one-file variants, written out for a test."""

from support import make_case, quick_config, run_variant

from kernel_ladder.variant.finding import find_variant
from kernel_ladder.workload.cases import find_case

HEAD = "from dataclasses import dataclass\nimport ml_dtypes\nimport numpy as np\nimport kernel_ladder as kl\n"
DOUBLE = """
@dataclass(frozen=True)
class Double(kl.Workload):
    count: int = 300

    def inputs(self, rng):
        return {"x": rng.normal(size=self.count).astype("float32")}

    def reference(self, x):
        return 2 * x
"""
# Several inputs and outputs, scalars, integers, bool and bfloat16.
MIXED = """
@dataclass(frozen=True)
class Mixed(kl.Workload):
    count: int = 300
    mode: str = "plain"

    def inputs(self, rng):
        return {
            "x": rng.normal(size=self.count).astype(ml_dtypes.bfloat16),
            "keep": rng.random(self.count) < 0.7,
            "ids": rng.integers(1, 1000, self.count, dtype="int32"),
            "scale": np.float32(rng.uniform(1, 2)),
        }

    def reference(self, x, keep, ids, scale):
        return {"y": x * scale * keep, "total": np.int32((ids * keep).sum())}
"""
SMALL_GEMM = {"m": 9, "n": 8, "k": 7}


def write_workload(folder, code=DOUBLE):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "workload.py").write_text(HEAD + code)
    return folder / "workload.py"


def run_file(folder, name, code, workload=DOUBLE, times=False, **choices):
    """The result of a one-file variant of a workload that is given as code."""
    config, ladder = quick_config(), write_workload(folder / "ladder", workload)
    (folder / name).write_text(code)
    spec = find_variant(config, ladder, folder / name, **choices)
    return run_variant(spec, [find_case(config, ladder)], config, timed=times).results[0]


def run_gemm(path, **changes):
    config = quick_config(**changes)
    spec = find_variant(config, "gemm", path)
    return run_variant(spec, [make_case("gemm", **SMALL_GEMM)], config, timed=False).results[0]
