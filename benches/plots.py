"""Draws the manual's charts."""

import matplotlib.pyplot as plt

LABELS = {
    "openslide-default": "OpenSlide",
    "openslide-shared": "OpenSlide, one shared cache",
    "cucim": "cuCIM",
    "cucim-shared": "cuCIM, shared cache",
    "cucim-uncached": "cuCIM, no cache",
    "tilecache-batch": "tilecache, batches",
    "tilecache-fast": 'tilecache, resample="fast"',
}
TITLES = {
    "cohort": "3,000 JPEG slides, by mpp",
    "tcga": "JPEG 2000, by mpp",
    "grid": "JPEG, grid scan",
}
OURS, THEIRS = "#1565c0", "#9e9e9e"
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "savefig.dpi": 110})


def speed(results: dict[str, dict[str, dict[str, float]]], path: str) -> None:
    shown = [name for name in results if name in TITLES] or list(results)
    figure, axes = plt.subplots(
        1, len(shown), figsize=(10, 3.6), sharey=True, squeeze=False, layout="constrained"
    )
    for axis, name in zip(axes[0], shown, strict=True):
        # The charts share their axis labels, so a reader that is missing from one leaves a gap.
        rows = results[name]
        bars = axis.barh(
            [LABELS.get(reader, reader) for reader in rows],
            [row["rate"] for row in rows.values()],
            color=[OURS if "tilecache" in reader else THEIRS for reader in rows],
        )
        axis.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8)
        axis.set(title=TITLES.get(name, name), xlabel="patches per second", xticks=[])
        axis.margins(x=0.18)
    axes[0][0].invert_yaxis()
    figure.savefig(path)


def memory(curves: dict[str, dict[str, dict[int, float]]], path: str) -> None:
    figure, axes = plt.subplots(
        1, len(curves), figsize=(10, 3.2), sharey=True, layout="constrained"
    )
    for axis, (across, lines) in zip(axes, curves.items(), strict=True):
        for (reader, points), style in zip(lines.items(), ("o-", "s--", ".-"), strict=True):
            colour = OURS if "tilecache" in reader else THEIRS
            label = LABELS.get(reader, reader)
            axis.plot(list(points), list(points.values()), style, color=colour, label=label)
        axis.set(xlabel=across, yscale="log", ylim=(50, None))
        axis.set_yticks(ticks := [100, 300, 1000, 3000, 10000], [f"{tick:,}" for tick in ticks])
    axes[0].set_ylabel("the whole job's memory, MiB")
    axes[0].legend(frameon=False)
    figure.savefig(path)
