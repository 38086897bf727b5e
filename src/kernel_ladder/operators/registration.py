"""`kl.operator`: finding a variant and its backward, and registering each once under a name of its own."""

import re
from collections.abc import Mapping
from typing import Any

from kernel_ladder import __version__
from kernel_ladder.api import AnyVariant, AnyWorkload, resolve
from kernel_ladder.config import Config
from kernel_ladder.files import content_key
from kernel_ladder.operators.backward import Backward, NoBackward
from kernel_ladder.operators.calls import Operator
from kernel_ladder.operators.dispatch import Gradient, register_some_outputs
from kernel_ladder.operators.plans import operator_config
from kernel_ladder.variant.spec import VariantSpec, source_hash
from kernel_ladder.workload import Workload, stated
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.oracle import Oracle


def operator(
    workload: AnyWorkload,
    variant: AnyVariant,
    *,
    backward: str | tuple[AnyWorkload, AnyVariant] | None = None,
    freeze_constants: bool = False,
    precision: str | None = None,
    config: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Any:
    """A CUDA or C variant as a PyTorch operator, which takes the workload's inputs and returns its outputs.

    Sizes come from the tensors of each call. Other fields are those of `workload`, or `fields`. `backward` is a
    workload and a variant that give the gradients, or only a variant, of the ladder `<workload>_backward`.
    `freeze_constants` promises that no tensor changes once it has been given as one of the workload's constants.
    """
    case, spec, _ = resolve(workload, variant, precision, None, config)
    case, settings = case.changed(fields), operator_config(config, (case.workload,))
    if not backward:
        name = _name(case, spec, settings, freeze_constants)
        if name not in _operators:
            forward = Operator(_instance(case, settings), spec, settings, freeze_constants)
            _operators[name] = forward.register(name, NoBackward(forward))
        return _operators[name]

    its_workload, its_variant = backward if isinstance(backward, tuple) else (f"{case.workload}_backward", backward)
    its_case, its_spec, _ = resolve(its_workload, its_variant, precision, None, config)
    its_case = its_case.changed({name: value for name, value in case.parameters.items() if name in its_case.parameters})
    its_name = _name(its_case, its_spec, settings, case.parameters, freeze_constants, _name(case, spec, settings))
    name = _name(case, spec, settings, its_name)
    if name not in _operators:
        reverse = Operator(_instance(its_case, settings), its_spec, settings, freeze_constants)
        # Outputs that only the backward pass needs, such as attention's lse
        extra = [one for one in reverse.inputs if case.parameters.get(f"return_{one}") is False]
        case = case.changed({f"return_{one}": True for one in extra})
        forward = Operator(_instance(case, settings), spec, settings, freeze_constants)
        gradient, forward.backward = Backward(forward, reverse), reverse
        reverse.register(its_name, Gradient(f"{reverse.title}, as a backward pass,"), may_copy=True)
        whole = forward.register(f"{name}_saving" if extra else name, gradient)
        shown = [index for index, one in enumerate(forward.outputs) if one not in extra]
        _operators[name] = register_some_outputs(name, forward.inputs, whole, shown) if extra else whole
    return _operators[name]


_operators: dict[str, Any] = {}


def _instance(case: Case, settings: Config) -> Workload:
    instance = case.instance()
    return Oracle(case, settings).workload if stated(instance, "datasets") else instance


def _name(case: Case, spec: VariantSpec, settings: Config, *more: Any) -> str:
    """torch.compile keeps code from one process to the next under this name."""
    key = content_key(__version__, case.key, source_hash(spec), spec.precision, dict(settings), *more)
    name = re.sub(r"\W", "_", f"op_{spec.workload}_{spec.name}_{key[:8]}", flags=re.ASCII)
    return name.removeprefix("op_") if name[3].isalpha() else name
