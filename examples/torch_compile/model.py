"""A layer, and a slip that makes its fused kernel work in doubles: `python model.py [--slip]`."""

import sys

import torch


def layer(x, weight, scale):
    return ((x @ weight).relu() * scale).float()


def make_inputs(slip=False):
    scale = torch.ones(64, dtype=torch.float64 if slip else torch.float32)
    return torch.randn(16, 32), torch.randn(32, 64), scale


if __name__ == "__main__":
    torch.compile(layer)(*make_inputs(slip="--slip" in sys.argv))
