"""The divergence of whole files, by who made them."""

from collections.abc import Sequence
from typing import TypedDict

from bench.report.markdown import table
from bench.report.pages import NOT_MEASURED, Machines

RECORD = "calibration-quality"
PLAIN, IMATRIX = "llama-quantize", "llama-quantize with an imatrix"
GG, CALIBRATED, BITS = "gg", "gg --calibrate", "gg --bits"


class FileQuality(TypedDict):
    maker: str
    mix: str
    """For `--bits`, the peer's file whose size it was given."""
    nbytes: int
    divergence: float
    standard_error: float
    kinds: dict[str, float]


def measured(machines: Machines) -> list[FileQuality]:
    """From the first machine that has them, since quality hardly depends on that."""
    return next((each[RECORD] for each in machines.values() if RECORD in each), [])


def quality_table(files: Sequence[FileQuality]) -> str:
    if not files:
        return NOT_MEASURED
    peers = {file["mix"]: file["divergence"] for file in files if file["maker"] == IMATRIX}
    mixes = list(dict.fromkeys(file["mix"] for file in files))
    rows = [
        [
            f"{'as large as ' * (file['maker'] == BITS)}{file['mix']}",
            file["maker"],
            f"{file['nbytes'] / 1e6:.2f}",
            f"{file['divergence']:.4f} ± {file['standard_error']:.4f}",
            *(f"{each:.4f}" for each in file["kinds"].values()),
            f"{file['divergence'] / peers[file['mix']]:.2f}" if file["mix"] in peers else "",
        ]
        for file in sorted(files, key=lambda file: mixes.index(file["mix"]))
    ]
    kinds = list(files[0]["kinds"])
    return table(["file", "made by", "MB", "KL divergence", *kinds, "over the imatrix's"], rows, 2)
