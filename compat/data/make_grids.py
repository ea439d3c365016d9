"""Writes the I-quants' grids as Rust, from the `gguf` package's copy of them.

Usage: python make_grids.py
"""

from pathlib import Path

import numpy as np
from gguf import quants

TARGET = Path(__file__).parent.parent / "src" / "i_quants" / "grids.rs"
FORMATS = (quants.IQ2_S,)
POINTS_IN_A_LINE = 8

HEADER = """\
//! The grids of the I-quants, written by `data/make_grids.py`.
//!
//! They are data of ggml's formats, and come from the ggml authors' `gguf` package (MIT).
"""


def rust_for(name: str, grid: np.ndarray) -> str:
    """A list of the grid's magnitudes, and its points with a nibble for each value."""
    magnitudes = np.unique(grid)
    nibbles = np.searchsorted(magnitudes, grid)
    points = (nibbles << 4 * np.arange(grid.shape[1])).sum(axis=1)
    lines = [
        "    " + " ".join(f"0x{point:08X}," for point in line)
        for line in points.reshape(-1, POINTS_IN_A_LINE)
    ]
    listed = magnitudes.astype(int).tolist()
    return (
        f"\npub const {name}_MAGNITUDES: [u8; {len(listed)}] = {listed};\n"
        f"\npub static {name}: [u32; {len(points)}] = [\n" + "\n".join(lines) + "\n];\n"
    )


def main() -> None:
    source = HEADER
    for fmt in FORMATS:
        fmt.init_grid()  # type: ignore[no-untyped-call]
        source += rust_for(fmt.__name__, np.asarray(fmt.grid).squeeze())
    TARGET.write_text(source)


if __name__ == "__main__":
    main()
