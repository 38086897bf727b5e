"""Train a 784-512-512-10 network in PyTorch on pixels that kernel-ladder's own CUDA kernel has normalized."""

import argparse
import sys

import torch
from torch import nn

from kernel_ladder.config import load_config
from kernel_ladder.data import load_dataset
from kernel_ladder.operators import normalize

BATCH_SIZE = 600


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("The operator runs on an NVIDIA GPU, and this PyTorch finds none.")

    data = load_dataset("mnist", load_config())
    # The pixels cross to the GPU as bytes, a quarter of the size that they have afterwards.
    train_x, test_x = (normalize(torch.tensor(x, device="cuda")).flatten(1) for x in (data.train_x, data.test_x))
    train_y, test_y = (torch.tensor(y, device="cuda").long() for y in (data.train_y, data.test_y))

    torch.manual_seed(options.seed)
    network = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)).cuda()
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.5)
    for epoch in range(1, options.epochs + 1):
        for batch in torch.randperm(len(train_x), device="cuda").split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(train_x[batch]), train_y[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            accuracy = (network(test_x).argmax(dim=1) == test_y).float().mean().item()
        print(f"epoch {epoch}: test accuracy {accuracy:.2%}")


if __name__ == "__main__":
    main()
