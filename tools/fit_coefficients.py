"""Fit the coefficients in cpu_backend/src/math/, and print them as hex floats.

Each fit minimises the largest weighted error by linear programming. Coefficients are rounded to
float32 one at a time, and those still free are fitted again to make up for the rounding.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog
from scipy.special import erfcx

Array = NDArray[np.float64]
ULP = 2.0**-24


def minimax(error: Callable[[Array], Array], start: Array, free: list[int]) -> Array:
    """Refine the free coefficients, linearising `error` (in ULP) around them each time."""
    best = start.copy()
    for _ in range(8):
        residual = error(best)
        steps = np.diag(np.abs(best) * 1e-7)[free]
        slopes = np.stack([(error(best + s) - error(best - s)) / 2 for s in steps], axis=1)
        basis, triangle = np.linalg.qr(slopes)  # keeps the program well conditioned
        bound = -np.ones((len(residual), 1))
        program = linprog(
            c=[0.0] * len(free) + [1.0],
            A_ub=np.block([[basis, bound], [-basis, bound]]),
            b_ub=np.concatenate([-residual, residual]),
            bounds=(None, None),
        )
        best = best + np.linalg.solve(triangle, program.x[:-1]) @ steps
    return best


def fit(name: str, error: Callable[[Array], Array], start: Array) -> None:
    best = start
    for i in range(len(start)):
        best = minimax(error, best, list(range(i, len(start))))
        best[i] = np.float32(best[i])
    print(f"{name}: weighted error {np.abs(error(best)).max():.2f} x 2^-24")
    print("   ", ", ".join(hex_float(c) for c in best))


def hex_float(value: float) -> str:
    mantissa, exponent = float(np.float32(value)).hex().split("p")
    return f"{mantissa.rstrip('0')}p{exponent}F"


def powers(x: Array, first: int, last: int) -> Array:
    return np.stack([x**i for i in range(first, last + 1)], axis=1)


def fit_exp2() -> None:
    """2^r = 1 + c1 r + ... + c5 r^5 on [-1/2, 1/2]."""
    r = np.linspace(-0.5, 0.5, 801)
    terms = powers(r, 1, 5)
    start = np.asarray(np.linalg.lstsq(terms, np.exp2(r) - 1, rcond=None)[0], np.float64)
    fit("exp2 c1..c5", lambda c: ((1 + terms @ c) / np.exp2(r) - 1) / ULP, start)


def fit_normal_tail() -> None:
    """Phi(-a) exp(a^2 / 2) = 1/2 - a N(a) / D(a), with N of degree 3 and D monic of degree 4."""
    a = np.concatenate([np.linspace(1e-3, 2, 400), np.linspace(2, 13.3, 400)])
    exact = erfcx(a / np.sqrt(2)) / 2
    # Past a = 1 the negative side allows 256 ULP, and the positive side hardly needs the tail.
    tail = exact * np.exp(-a * a / 2)
    weight = np.where(a <= 1, 1, np.maximum(tail / (1 - tail), 1 / 100))
    terms = powers(a, 0, 3)
    ratio = (0.5 - exact) / a
    system = np.hstack([terms, -ratio[:, None] * terms])
    start = np.ones(8)
    for _ in range(10):
        scale = weight * a / exact / (terms @ start[4:] + a**4)
        start[:] = np.linalg.lstsq(system * scale[:, None], ratio * a**4 * scale, rcond=None)[0]

    def error(c: Array) -> Array:
        fitted = 0.5 - a * (terms @ c[:4]) / (terms @ c[4:] + a**4)
        return np.asarray(weight * (fitted / exact - 1) / ULP)

    fit("normal tail n0..n3, d0..d3", error, start)


if __name__ == "__main__":
    fit_exp2()
    fit_normal_tail()
    log2_e = 1 / np.log(2)
    gelu = 2 * np.sqrt(2 / np.pi) * log2_e
    print("gelu:", hex_float(gelu), hex_float(gelu * 0.044715))
    print("gelu_quick:", hex_float(1.702 * log2_e), " silu:", hex_float(log2_e))
