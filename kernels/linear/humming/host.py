import json
from importlib.util import find_spec

import torch

from kernel_ladder.variant import Unsupported, Variant

if not find_spec("humming"):
    raise Unsupported("Humming is not installed; run: pip install 'kernel-ladder[humming]'")

from humming.layer import HummingLayer
from humming.tune import get_heuristics_config

FORMAT = {"dtype": "uint4", "group_size": 128, "has_zero_point": True}


class Host(Variant):
    def setup(self) -> None:
        self.x, self.result = self.input("x").tensor, self.output().tensor
        self.packed = [self.input(name).tensor for name in ("weights", "scales", "zeros")]
        # Humming compiles on first use and keeps the result on disk. So the pipeline can have that done ahead of time.
        self.prepare_constants()
        self.compute()

    def prepare_constants(self) -> None:
        m, n, k = self.shape.m, self.shape.n, self.shape.k
        weights, scales, zeros = self.packed
        # Humming packs the zero points of eight columns in a word.
        padded = torch.nn.functional.pad(zeros.T, (0, -n % 8))
        words = (padded[:, 0::2] | padded[:, 1::2] << 4).flatten().view(torch.int32).view(len(padded), -1).T
        layer = HummingLayer(n, k, dict(FORMAT), pad_n_to_multiple=128, torch_dtype=torch.bfloat16).cuda()
        layer.load_from_tensors({"weight": weights.view(torch.int32), "weight_scale": scales, "zero_point": words})
        layer.transform()
        # Left to itself, it would choose this same kernel, after compiling those for every other m too.
        choices = get_heuristics_config(layer.humming_config)
        self.layer, self.choice = layer, json.dumps([choice for choice in choices if choice[0] < m <= choice[1]])

    def compute(self) -> None:
        self.layer(self.x, outputs=self.result, tuning_config=self.choice)
