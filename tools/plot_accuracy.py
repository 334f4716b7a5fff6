"""Plots the float32 activations' error beside torch's, for docs/reference/accuracy.md.

pip install ".[bench]" && python tools/plot_accuracy.py
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import torch
from numpy.typing import NDArray

import gg.cpu

PLOT = Path(__file__).parents[1] / "docs" / "plots" / "activation-error.svg"
BINS = 200
VALUES_IN_A_BIN = 5000
HIGHEST_INPUT = 6

TorchFunction = Callable[[torch.Tensor], torch.Tensor]


class Activation(NamedTuple):
    ours: Callable[[NDArray[np.float32]], Any]
    torchs: TorchFunction
    exact: TorchFunction  # for float64, in a form that doesn't cancel
    lowest_input: float  # about where results stop being normal floats


def exact_gelu(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(2 * (2 / torch.pi) ** 0.5 * (x + 0.044715 * x * x * x))


def gelu_quick(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(1.702 * x)


ACTIVATIONS = {
    "gelu": Activation(
        gg.cpu.gelu, lambda x: torch.nn.functional.gelu(x, approximate="tanh"), exact_gelu, -10
    ),
    "gelu_erf": Activation(
        gg.cpu.gelu_erf, torch.nn.functional.gelu, lambda x: x * torch.erfc(-x / 2**0.5) / 2, -13
    ),
    "gelu_quick": Activation(gg.cpu.gelu_quick, gelu_quick, gelu_quick, -50),
    "silu": Activation(gg.cpu.silu, torch.nn.functional.silu, lambda x: x * torch.sigmoid(x), -87),
}


def worst_ulp_in_each_row(got: NDArray[np.float32], exact: NDArray[np.float64]) -> Any:
    _, exponent = np.frexp(exact)
    return (np.abs(got - exact) / np.ldexp(1.0, exponent - 24)).max(axis=1)


def draw(axes: Any, name: str, activation: Activation) -> None:
    x = np.linspace(activation.lowest_input, HIGHEST_INPUT, BINS * VALUES_IN_A_BIN)
    inputs = torch.from_numpy(x.reshape(BINS, -1)).float()
    exact = activation.exact(inputs.double()).numpy()
    results = {
        f"torch {torch.__version__.split('+')[0]}": (activation.torchs(inputs).numpy(), "#d55e00"),
        f"gg ({gg.cpu.isa()})": (activation.ours(inputs.numpy()), "#0072b2"),
    }
    for label, (got, colour) in results.items():
        errors = worst_ulp_in_each_row(got, exact)
        axes.semilogy(inputs.mean(dim=1), errors, label=label, color=colour, linewidth=1.2)
        print(f"{name}, {label}: at most {errors.max():.3g} ULP")
    ends = [activation.lowest_input, -1, -1, HIGHEST_INPUT]
    axes.semilogy(ends, [256, 256, 4, 4], "--", color="grey", linewidth=0.8, label="gg's bound")
    axes.set(title=name, xlabel="x", ylabel="worst error (ULP)")
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gg", "font.size": 9})
    figure, grid = plt.subplots(2, 2, figsize=(8, 5.5), layout="constrained")
    for axes, (name, activation) in zip(grid.flat, ACTIVATIONS.items(), strict=True):
        draw(axes, name, activation)
    grid[0, 0].legend(frameon=False)
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, metadata={"Date": None})


if __name__ == "__main__":
    main()
