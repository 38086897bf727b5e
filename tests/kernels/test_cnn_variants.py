from dataclasses import dataclass, replace

import numpy as np
import pytest
from kernel_ladder.shipped.cnn.fused_tensor_core.weights import (
    LAYER_SHAPES,
    least_trusted,
    pack_weights,
    packed_bytes,
    rescale,
)
from kernel_ladder.shipped.cnn.workload import Noise, WideRange
from kernel_ladder.shipped.cnn.workload.network import forward
from support import assert_correct, assert_sanitizer_clean, make_case, make_oracle, quick_config, variants

from kernel_ladder.workload.oracle import Oracle

FP32_RUNGS = [one for one in variants("cnn") if one.values[0].precision == "fp32"]


def noise(count, kind=Noise):
    return Oracle(make_case("cnn"), quick_config(seed=int(count)), part=kind(count=int(count)))


@pytest.mark.parametrize("spec", variants("cnn"))
def test_random_counts(spec):
    counts = [1, 2, *np.random.default_rng(0).integers(3, 100, size=2)]
    wide = [] if spec.precision == "fp16" else [noise(11, WideRange)]
    assert_correct(spec, [*map(noise, counts), *wide])


@pytest.mark.parametrize("spec", variants("cnn", "cuda"))
def test_several_slices_and_waves_with_a_ragged_end(spec):
    counts = [*np.random.default_rng(1).integers((100, 150, 400), (150, 400, 4000)), 10_601]
    wide = [] if spec.precision == "fp16" else [noise(517, WideRange)]
    assert_correct(spec, [*map(noise, counts), *wide])


@dataclass(frozen=True)
class Uneven(Noise):
    """Huge values that a ReLU drops, so that values 2³⁰ times smaller decide the logits."""

    kind: str = "pixels"

    def inputs(self, rng):
        arrays = {name: array.copy() for name, array in super().inputs(rng).items()}
        images, conv1 = arrays["images"], arrays["conv1"]
        if self.kind == "pixels":
            np.abs(conv1, out=conv1)
            images[::3, 3, 3], images[4::7, 20, 9], images[1] = -(2.0**30), -np.inf, 0
        else:
            np.abs(images, out=images)
            conv1[..., 0] = -np.abs(conv1[..., 0])
            arrays["conv2"][:, :, 0] *= 2.0**30
        return arrays


def uneven(count, kind):
    return Oracle(make_case("cnn"), quick_config(), part=Uneven(count=count, kind=kind))


@pytest.mark.parametrize("spec", [one for one in FP32_RUNGS if one.values[0].backend in ("c", "cuda")])
def test_fp32_has_its_range_within_one_image_and_one_layer(spec):
    counts = (13, 301) if "FEW_IMAGES" in spec.defines else (13,)
    assert_correct(spec, [uneven(count, kind) for count in counts for kind in ("pixels", "weights")])


@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("spec", variants("cnn", "cuda"))
def test_sanitizer_clean(spec, tool):
    # racecheck takes seconds an image, so the kernels for many images are made to take a few.
    assert_sanitizer_clean(spec, [noise(5 if tool == "memcheck" else 1)], tool)
    if "FEW_IMAGES" in spec.defines:
        assert_sanitizer_clean(replace(spec, defines={**spec.defines, "FEW_IMAGES": 0}), [noise(5)], tool)
    if spec.name == "fused_split":
        for few in (0, 1):
            assert_sanitizer_clean(
                replace(spec, defines={**spec.defines, "FEW_IMAGES": few}), [uneven(2, "pixels")], tool
            )


@pytest.mark.parametrize("parts", [1, 2])
def test_packed_weights_fill_their_buffer(parts):
    assert pack_weights(noise(1).inputs(0), parts).shape == (packed_bytes(parts),)


def test_real_digits_are_far_from_needing_repair():
    oracle = make_oracle("cnn", "test100")
    inputs = oracle.inputs(0)
    layers = [inputs[name].astype(np.float64).reshape(shape) for name, shape in LAYER_SHAPES.items()]
    exponents = rescale(layers)
    logits = forward(inputs["images"], inputs).logits * 2**14  # White is brought to at least this.
    assert (np.abs(np.ldexp(logits, exponents)) > 4 * least_trusted(layers, exponents)).any(axis=1).all()


def test_rescaled_layers_fit_fp16_and_keep_their_product():
    rng = np.random.default_rng(2)
    sizes = (1, 6), (6, 5), (5, 4), (4, 3)
    layers = [rng.normal(size=(1, *size)) * 2.0 ** rng.integers(-90, 90, size[1]) for size in sizes]
    layers[1][..., 2] = 0
    before = np.linalg.multi_dot([layer[0] for layer in layers])
    exponents = rescale(layers)
    after = np.linalg.multi_dot([layer[0] for layer in layers]) / 2.0**30  # the two pools
    np.testing.assert_allclose(np.ldexp(after, -exponents), before, rtol=1e-12)
    totals = np.concatenate([np.abs(layer).sum(axis=(0, 1)) for layer in layers])
    assert np.all((totals == 0) | (totals >= 2**14) & (totals < 2**15))
