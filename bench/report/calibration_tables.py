"""The divergence of whole files, by who made them."""

from collections.abc import Iterable, Sequence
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


def latest(files: Iterable[FileQuality]) -> list[FileQuality]:
    """The last figures for each maker and mix."""
    return list({(file["maker"], file["mix"]): file for file in files}.values())


def measured(machines: Machines) -> list[FileQuality]:
    """From all the machines together, since quality hardly depends on the CPU."""
    return latest(file for each in machines.values() for file in each.get(RECORD, []))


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
