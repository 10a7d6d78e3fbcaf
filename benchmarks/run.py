"""Runs the benchmarks, and writes the tables and the chart of docs/performance.md.

python benchmarks/run.py [GROUP ...]

If groups are named, only their tables are replaced.
"""

import os
import platform
import re
import sys
import warnings
from importlib import import_module
from pathlib import Path

import threadpoolctl
from matplotlib.figure import Figure
from timing import touch_memory

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
MODULES = {
    "arrays": "headlines shapes around_training engine_choice",
    "corpora": "bible other_corpora equilibrium scale",
    "windows": "bible_windows other_windows short_windows long_windows",
    "lexicons": "english_lexicon lexicon_training lexicon_studies",
    "teaching": "traces",
    "estimators": "numeric_tables class_tables many_targets estimators",
    "readouts": "streams sparse_text readout_inputs",
    "commands": "commands",
    "gpu": "gpu",
    "threads": "thread_scaling",
}
GROUPS = {group: module for module, groups in MODULES.items() for group in groups.split()}
ON_REQUEST = {"gpu"}  # it needs other hardware
HEADER = (
    "| Work | Ours, s | Peer | Its time, s | Ratio | Difference | Note |\n"
    "|---|--:|---|--:|--:|--:|---|"
)
PEER_PATTERN = re.compile(
    "JAX|NumPy|numpy|SGD|Ridge|Regression|pyndl|SciPy|pandas|padasip|lexicon-model|river|reservoirpy"
)


def format_row(row):
    ratio = row.peer_seconds / row.seconds
    cells = [
        row.label,
        f"{row.seconds:.3g}",
        row.peer,
        row.peer_seconds and f"{row.peer_seconds:.3g}",
        row.peer_seconds and f"{ratio:.{0 if ratio >= 20 else 1 if ratio >= 3 else 2}f}",
        None if row.difference is None else f"{row.difference:.0e}".replace("0e+00", "0"),
        row.note,
    ]
    return "| " + " | ".join(cell or "" for cell in cells) + " |"


def describe_environment():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    kernels = {library.get("architecture") for library in threadpoolctl.threadpool_info()} - {None}
    return (
        f"*{len(os.sched_getaffinity(0))} cores of an {processor}, OpenBLAS with "
        f"{', '.join(sorted(kernels))} kernels, Python {platform.python_version()}.*"
    )


def replace_table(name, table):
    """Replace the group's table on the page, or append it if the page has none."""
    text, marker = PAGE.read_text(), f"<!-- {name} -->\n"
    if marker not in text:
        text += f"\n## {name}\n\n{marker}<!-- end -->\n"
    pattern = f"(?s)(?<={marker}).*?(?=<!-- end -->)"
    PAGE.write_text(re.sub(pattern, lambda _: f"\n{table}\n\n", text, count=1))


def draw_chart():
    """Draw every ratio on the page whose peer is another tool."""
    rows = [
        [cell.strip().replace("`", "") for cell in line.split("|")[1:6]]
        for line in PAGE.read_text().splitlines()
        if line.startswith("| ")
    ]
    rows = [
        row
        for row in rows
        if len(row) == 5 and PEER_PATTERN.search(row[2]) and "import" not in row[2]
    ]
    ratios = [float(row[4]) for row in rows]
    figure = Figure((11, 1 + 0.24 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="their time / ours", ymargin=0.01)
    colors = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
    axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colors)
    axes.set_yticks(range(len(rows)), [f"{row[0]} · {row[2]}" for row in rows], fontsize=8)
    for index, (ratio, row) in enumerate(zip(ratios, rows, strict=True)):
        axes.text(max(ratio, 1) * 1.05, index, row[4], va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    figure.savefig(PAGE.parent / "images" / "performance.png", dpi=100)


def main(names):
    if set(names) - set(GROUPS):
        sys.exit(f"The groups are: {' '.join(GROUPS)}")
    warnings.simplefilter("ignore")
    for name in names or [group for group in GROUPS if group not in ON_REQUEST]:
        touch_memory(4e9)
        lines = [HEADER]
        for row in getattr(import_module(GROUPS[name]), name)():
            lines.append(format_row(row))
            print(lines[-1], f"target: {row.target:.2g}" if row.target else "", flush=True)
        replace_table(name, "\n".join([*lines, "", describe_environment()]))
    draw_chart()


if __name__ == "__main__":
    main(sys.argv[1:])
