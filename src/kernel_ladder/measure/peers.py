"""The peers that a variant is set against."""

from kernel_ladder.backends.cuda.nvml import inventory
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.precision import satisfies
from kernel_ladder.spec.variants import VariantSpec, list_variants


def peers_for(spec: VariantSpec, case: Case, config: Config) -> list[VariantSpec]:
    """Those that keep its precision's promise: on its own kind of device, if the ladder has any there."""
    spec = spec.for_case(case)
    peers = [other.for_case(case) for other in list_variants(config, case.ladder) if other.peer]
    peers = [peer for peer in peers if peer != spec and satisfies(peer.precision, spec.precision)]
    return [peer for peer in peers if _is_on_gpu(peer) == _is_on_gpu(spec)] or [
        peer for peer in peers if not _is_on_gpu(peer)
    ]


def _is_on_gpu(spec: VariantSpec) -> bool:
    return BACKENDS[spec.backend].needs_gpu and (bool(inventory()["gpus"]) or not spec.runs_without_gpu)
