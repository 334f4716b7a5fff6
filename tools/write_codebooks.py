"""Write the codebooks of the IQ1, IQ2 and IQ3 formats, for base and for the CPU backend.

They are data of those formats. Each entry is found by having the `gguf` package decode a block
that names it. With --check, nothing is written, and the status says whether the files are current.
"""

import argparse
import sys
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "Written by tools/write_codebooks.py."


class Codebook(NamedTuple):
    format: str
    entries: int
    values: int  # in an entry
    high_byte: int = 0  # of a block: its low bits are the top of the first index

    def digits(self) -> NDArray[np.intp]:
        """For each value of each entry, the rank of its level among the codebook's."""
        kind = gguf.GGMLQuantizationType[self.format]
        index = np.arange(self.entries)
        blocks = np.zeros((self.entries, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        blocks[:, self.high_byte] = index >> 8
        blocks[:, :2] = np.array([1], "<f2").view(np.uint8)
        blocks[:, 2] = index & 255
        levels = gguf.dequantize(blocks, kind)[:, : self.values]
        return np.searchsorted(np.unique(levels), levels)


CODEBOOKS = (
    Codebook("IQ1_S", 2048, 8, high_byte=34),
    Codebook("IQ2_XXS", 256, 8),
    Codebook("IQ2_XS", 512, 8, high_byte=3),
    Codebook("IQ2_S", 1024, 8, high_byte=66),
    Codebook("IQ3_XXS", 256, 4),
    Codebook("IQ3_S", 512, 4, high_byte=66),
)


def _array(declaration: str, numbers: Iterable[str]) -> str:
    body = textwrap.fill(", ".join(numbers), 100, initial_indent="    ", subsequent_indent="    ")
    return f"{declaration} = {{\n{body}}};\n"


def for_base() -> str:
    arrays = [
        _array(
            f"static const uint32_t {book.format}_CODEBOOK[{book.entries}]",
            ("0x" + "".join(map(str, entry[::-1])) for entry in book.digits()),
        )
        for book in CODEBOOKS
    ]
    head = f"""\
/* {NOTICE}
 *
 * An entry has a hexadecimal digit for each of its values, the first lowest. A digit is the rank of
 * that value's level. */
#ifndef GG_CODEBOOKS_H
#define GG_CODEBOOKS_H

#include <stdint.h>

/* clang-format off */"""
    return "\n".join([head, *arrays, "/* clang-format on */\n\n#endif\n"])


def for_backend() -> str:
    arrays = []
    for book in CODEBOOKS:
        place = np.arange(book.values)
        words = (book.digits() << place % 4 * 8 + place // 4 * 4 + 1).sum(axis=1)
        if book.format == "IQ1_S":
            words = np.concatenate([words, words | 0x11111111])
        declaration = f"const uint32_t k{book.format}Entries[{len(words)}]"
        arrays.append(_array(declaration, (f"0x{word:08x}" for word in words)))
    head = f'// {NOTICE}\n#include "formats/codebooks.h"\n\nnamespace gg {{\n\n// clang-format off'
    return "\n".join([head, *arrays, "// clang-format on\n\n}  // namespace gg\n"])


FILES: dict[str, Callable[[], str]] = {
    "base/src/codebooks.h": for_base,
    "cpu_backend/src/formats/codebooks.cpp": for_backend,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_checks = parser.parse_args().check
    for name, text in FILES.items():
        if not only_checks:
            (ROOT / name).write_text(text())
        elif (ROOT / name).read_text() != text():
            sys.exit(f"{name} is out of date. Run tools/write_codebooks.py")


if __name__ == "__main__":
    main()
