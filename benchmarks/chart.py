"""Draw docs/comparison.svg from the first table of working memory in docs/benchmarks.md."""

from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parent.parent / "docs"
ROWS = {
    "fanfold, each project left out": "fanfold",
    "Old output blanked, the last ten kept": "Blanking old output",
    "CliffCompaction": "CliffCompaction",
    "Newest messages, cut to 60% when full": "Newest messages",
}
PANELS = {
    "said": "Your last 20\nmessages (%)",
    "plan": "The to-do\nlist (%)",
    "files": "Names of changed\nfiles (%)",
    "edits": "Text that an\nedit needs (%)",
    "reread": "Tokens reread\n(less is better)",
}


def read_table() -> dict[str, dict[str, str]]:
    text = (DOCS / "benchmarks.md").read_text("utf-8")
    lines = text[text.index("| 24,576 tokens |") :].partition("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def main() -> None:
    table = read_table()
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fanfold", "font.size": 9}
    figure, panels = pyplot.subplots(
        ncols=len(PANELS), figsize=(8.4, 1.9), sharey=True, layout="constrained"
    )
    colours = ["#2f7d5b", *["#b5b5b5"] * (len(ROWS) - 1)]
    for axes, (measure, title) in zip(panels, PANELS.items(), strict=True):
        figures = [table[row][measure] for row in ROWS]
        bars = axes.barh(list(ROWS.values()), list(map(float, figures)), color=colours)
        axes.bar_label(bars, figures, padding=2)
        axes.set(xticks=[], xlim=(0, 2.6 if measure == "reread" else 135))
        axes.set_title(title, loc="left", fontsize=9)
        axes.tick_params(left=False)
        axes.spines[:].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle("What a prompt of 24,576 tokens holds, over 13 real coding runs", weight="bold")
    figure.savefig(DOCS / "comparison.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
