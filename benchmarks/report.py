#!/usr/bin/env python3
"""Race vyrec against llama.cpp on each model of docs/performance/cpu.md, print the table, and draw the chart.

Each result is saved as it arrives. A later run races only the rows that have none, so it resumes or just redraws.
Needs matplotlib, and all that race.py needs.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

HERE = Path(__file__).resolve().parent
PHASES = ("prefill", "decode")
INK, BAR = "#777d86", "#2f81f7"  # Each has a contrast of over 3.5 with white and with near-black.

Results = dict[str, Any]


class Row(NamedTuple):
    title: str
    file: str
    depth: int = 0


ROWS = {
    "v3-Q4_0": Row("v3 yardstick, Q4_0", "v3-Q4_0.gguf"),
    "v3-Q4_K": Row("v3 yardstick, Q4_K", "v3-Q4_K.gguf"),
    "v3-Q8_0": Row("v3 yardstick, Q8_0", "v3-Q8_0.gguf"),
    "v3-Q4_K-4096": Row("v3 yardstick, Q4_K, 4,096 cached", "v3-Q4_K.gguf", 4096),
    "v4": Row("V4 yardstick, MXFP4", "v4.gguf"),
    "granite-Q8_0": Row("Granite 3.1 1B, Q8_0", "granite-Q8_0.gguf"),
    "granite-Q4_K_M": Row("Granite 3.1 1B, Q4_K_M", "granite-Q4_K_M.gguf"),
    "granite-BF16": Row("Granite 3.1 1B, BF16", "granite-BF16.gguf"),
    "smol-Q8_0": Row("SmolLM2 135M, Q8_0", "smol-Q8_0.gguf"),
}


def race(row: Row, folder: Path, rounds: int) -> dict[str, Any]:
    options = ["--json", "--depth", str(row.depth), "--rounds", str(rounds)]
    run = subprocess.run([sys.executable, HERE / "race.py", folder / row.file, *options], stdout=subprocess.PIPE)
    if run.returncode:
        sys.exit(f"race.py failed on {folder / row.file}. The earlier rows are saved.")
    return json.loads(run.stdout)


def read(path: Path) -> Results:
    try:
        return json.loads(path.read_text()) if path.exists() else {}
    except ValueError:
        sys.exit(f"{path} is not JSON. Delete it, or name another file with --results.")


def save(results: Results, path: Path) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(results, indent=1))
    partial.replace(path)


def table(results: Results) -> str:
    def cells(figures: dict[str, float]) -> list[str]:
        speeds = [f"{figures[engine]:,.0f}" for engine in ("vyrec", "llama.cpp")]
        return [*speeds, f"{figures['ratio']:.2f}", f"{figures['share']:.0%}"]

    header = ["Model", *(cell for phase in PHASES for cell in (phase.title(), "llama.cpp", "Ratio", "Of the limit"))]
    body = [[ROWS[name].title, *(cell for phase in PHASES for cell in cells(results[name][phase]))] for name in results]
    head, *lines = (f"| {' | '.join(line)} |" for line in (header, *body))
    return "\n".join([head, "|---" * len(header) + "|", *lines])


def chart(results: Results, path: Path) -> None:
    """It has no background, and its text stays text. The same results give the same bytes."""
    colours = dict.fromkeys(("text.color", "ytick.color"), INK)
    with matplotlib.rc_context(colours | {"svg.fonttype": "none", "svg.hashsalt": "vyrec", "font.size": 10}):
        figure = Figure(figsize=(8, 0.9 + 0.3 * len(results)), layout="constrained")
        for phase, axes in zip(PHASES, figure.subplots(1, 2, sharey=True), strict=True):
            ratios = [result[phase]["ratio"] for result in results.values()]
            bars = axes.barh([ROWS[name].title for name in results], ratios, height=0.62, color=BAR)
            axes.bar_label(bars, fmt="%.1f×", padding=4)
            axes.axvline(1, color=INK, linestyle="--", linewidth=1, zorder=0)
            axes.set_xticks([1], ["llama.cpp"], color=INK)
            axes.set_xlim(0, 1.18 * max(1, *ratios))
            axes.set_ylim(len(results) - 0.4, -0.6)
            axes.set_title(f"{phase.title()}, relative to llama.cpp", loc="left", fontsize=10, fontweight="bold")
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        figure.savefig(path, transparent=True, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds " + ", ".join(dict.fromkeys(r.file for r in ROWS.values())))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", nargs="*", choices=ROWS, metavar="ROW", help=f"race only these: {', '.join(ROWS)}")
    parser.add_argument("--again", action="store_true", help="also race rows that have a result")
    parser.add_argument("--results", type=Path, help="default: results.json in the folder")
    parser.add_argument("--chart", type=Path, default=HERE.parent / "docs" / "speed.svg")
    args = parser.parse_args()
    results = read(saved := args.results or args.folder / "results.json")
    wanted = [name for name in (ROWS if args.rows is None else args.rows) if args.again or name not in results]
    if missing := sorted({ROWS[name].file for name in wanted if not (args.folder / ROWS[name].file).is_file()}):
        sys.exit(f"{args.folder} lacks {', '.join(missing)}. Make them as README.md says, or pick other --rows.")
    for name in wanted:
        print(f"racing {name}", file=sys.stderr)
        results[name] = race(ROWS[name], args.folder, args.rounds)
        save(results, saved)
    if not (shown := {name: results[name] for name in ROWS if name in results}):
        sys.exit(f"{saved} has no results. Race some --rows.")
    print(table(shown))
    chart(shown, args.chart)


if __name__ == "__main__":
    main()
