"""Writes the I-quants' grids as Rust, from the `gguf` package's copy of them.

Usage: python make_grids.py
"""

from pathlib import Path

import numpy as np
from gguf import quants

TARGET = Path(__file__).parent.parent / "src" / "i_quants" / "grids.rs"
FORMATS = (
    quants.IQ1_S,
    quants.IQ2_XXS,
    quants.IQ2_XS,
    quants.IQ2_S,
    quants.IQ3_XXS,
    quants.IQ3_S,
)
POINTS_IN_A_LINE = 8

HEADER = """\
//! The grids of the I-quants, written by `data/make_grids.py`.
//!
//! They are data of ggml's formats, and come from the ggml authors' `gguf` package (MIT).
//! A point is one word. If it has four values, each is a byte. If it has eight, each is a nibble,
//! which says which of the grid's three levels the value has, from the lowest up.
"""


def rust_for(name: str, grid: np.ndarray) -> str:
    """The grid's points, each as one word."""
    values = grid.shape[1]
    fields = grid if values == 4 else np.searchsorted(np.unique(grid), grid)
    points = (fields.astype(np.int64) << 32 // values * np.arange(values)).sum(axis=1)
    lines = [
        "    " + " ".join(f"0x{point:08X}," for point in line)
        for line in points.reshape(-1, POINTS_IN_A_LINE)
    ]
    declaration = f"pub static {name}: [u32; {len(points)}]"
    return (
        f"\n/// The grid of {name}.\n{declaration} = [\n" + "\n".join(lines) + "\n];\n"
    )


def main() -> None:
    source = HEADER
    for fmt in FORMATS:
        fmt.init_grid()  # type: ignore[no-untyped-call]
        source += rust_for(fmt.__name__, np.asarray(fmt.grid).squeeze())
    TARGET.write_text(source)


if __name__ == "__main__":
    main()
