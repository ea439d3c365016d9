"""Compares `qgemm profile`'s counts with Nsight Compute's, as a Markdown table.

    python3 tests/peers/nsight.py PATH/TO/qgemm

It needs a GPU, and `ncu` on the PATH.
"""

import csv
import json
import subprocess
import sys

RUNGS = ["naive", "coalesced", "tiled", "registers", "pipelined"]
KERNELS = [f"sgemm-{rung}" for rung in RUNGS] + [f"step{step}" for step in range(2, 8)]
SECTORS = [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum" for op in ("ld", "st")]
# The hardware's own counter of conflicts also counts turns lost to global memory's traffic.
WAVEFRONTS = "memory_l1_wavefronts_shared"
IDEAL = "memory_l1_wavefronts_shared_ideal"


def output(command: list[str]) -> str:
    """What a command that must succeed prints."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(profile: list[str], entry: str) -> dict[str, int]:
    """Nsight Compute's metrics of the first launch of `entry`."""
    metrics = ",".join([*SECTORS, WAVEFRONTS, IDEAL])
    flags = ["--csv", "-k", entry, "-c", "1", "--metrics", metrics]
    lines = output(["ncu", *flags, *profile, "--device", "gpu"]).splitlines()
    rows = csv.DictReader(line for line in lines if line.startswith('"'))
    return {
        row["Metric Name"]: int(row["Metric Value"].replace(",", "")) for row in rows
    }


def main(program: str) -> None:
    """Prints a row for each kernel."""
    print("| Kernel | Sectors | Bank conflicts | Wavefronts of shared memory |")
    print("|---|---|---|---|")
    for kernel in KERNELS:
        profile = [program, "profile", kernel]
        report = json.loads(output([*profile, "--json", "--device", "sim"]))
        (ours,) = report["launches"]
        theirs = measure(profile, ours["entry"])
        pairs = [
            (ours["global"]["sectors"], sum(theirs[name] for name in SECTORS)),
            (ours["shared"]["bank_conflicts"], theirs[WAVEFRONTS] - theirs[IDEAL]),
            (ours["shared"]["wavefronts"], theirs[WAVEFRONTS]),
        ]
        cells = " | ".join(f"{a} / {b}" for a, b in pairs)
        print(f"| `{kernel}` | {cells} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
