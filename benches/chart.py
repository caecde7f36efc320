"""Draws docs/benchmarks/ratios.svg from the JSON that the benchmarks leave behind."""

import argparse
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from results import WORK, Results

CHART = Path(__file__).parents[1] / "docs" / "benchmarks" / "ratios.svg"

PEERS = {
    "threads": {"tbb": "TBB", "omp": "OpenMP", "workqueue": "workqueue"},
    "pool": {"oneTBB": "oneTBB, from C++", "own threads": "OpenBLAS's own threads"},
    "npy": {
        "the original's method": "DGL's method, cold",
        "the original's method, tuned": "DGL's method tuned, cold",
        "fio": "fio, cold",
        "memmap, MADV_RANDOM": "memmap with MADV_RANDOM, cold",
        "memmap": "plain memmap, cold or writing",
        "np.take, 2 threads": "np.take on 2 threads, warm",
        "np.take": "np.take, warm",
        "memmap[ids]": "memmap[ids], warm",
    },
    "tables": {
        "torch.index_select": "torch.index_select",
        "torch.index_select, to": "torch.index_select, then .to",
        "memmap[i]": "one row of a memmap",
    },
    "tokens": {
        "the original's method": "the original's method",
        "nanoGPT-style loop": "nanoGPT-style loop",
        "that loop, mapping kept": "that loop, keeping its mapping",
        "vectorised NumPy": "vectorised NumPy",
    },
    "loaders": {
        "litdata, 0 workers": "litdata",
        "Mosaic, 0 workers": "Mosaic",
        "Megatron, 0 workers": "Megatron",
    },
    "tokenize": {
        "encode_batch_fast, tuned": "the bare tokenizer, tuned",
        "datatrove, one task": "datatrove",
    },
    "save": {
        "the original's method": "Paddle's method",
        "polling every 1 ms": "polling every 1 ms",
        "polling every 0.1 ms": "polling every 0.1 ms",
        "spinning": "spinning",
    },
    "metal": {
        "PoCL": "PoCL",
        "PoCL, fast math": "PoCL with fast math",
        "TVM llvm": "TVM's llvm target",
    },
}
"""Each part's peers, and their labels. Its other comparisons are only for scale."""

WIN_COLOUR, LOSS_COLOUR = "#1f6fb4", "#d1495b"


def load(part: str) -> Results:
    path = WORK / f"{part}.json"
    if not path.exists():
        sys.exit(f"{path} is missing; run ./dev bench {part} first")
    results = Results.load(path)
    if results.only:
        sys.exit(f"{path} holds only the cases with {results.only!r}; run ./dev bench {part}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=CHART)
    output = parser.parse_args().output

    labels: list[str] = []
    machines: set[str] = set()
    points: list[tuple[float, int]] = []
    for part, peers in PEERS.items():
        results = load(part)
        machines.add(results.machine)
        # The chart shows speed, so it leaves out the cases that measure CPU use.
        timed = [row for row in results.measurements if "of a core" not in row.unit]
        for peer, label in peers.items():
            rows = [row for row in timed if peer in row.peers]
            if not rows:
                sys.exit(f"the {part} results have no case against {peer}; is it installed?")
            points += [(row.speed_up(peer, ours), len(labels)) for row in rows for ours in row.ours]
            labels.append(f"{part}: {label}")

    # Text stays text, and the same results give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bedplate", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 9.5), layout="constrained")
    colours = [WIN_COLOUR if speed_up >= 1 else LOSS_COLOUR for speed_up, _ in points]
    axes.scatter(*zip(*points, strict=True), s=30, alpha=0.75, c=colours)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Times as fast as the peer, a mark for each case. Left of 1 is a loss.")
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.grid(color="#e4e4e4")
    axes.set_axisbelow(True)
    axes.set_title("\n".join(sorted(machines)), fontsize=9)
    figure.savefig(output, metadata={"Date": None, "Creator": None})
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
