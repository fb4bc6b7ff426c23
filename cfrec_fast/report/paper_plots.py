"""The paper's Figures 2 and 3."""

from pathlib import Path
from typing import Any

from cfrec_fast.atomic import replacing
from cfrec_fast.errors import CfrecError
from cfrec_fast.evaluate.paper.experiments import Row
from cfrec_fast.report.paper_tables import NAMES, figure_rows

try:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter
except ImportError as error:
    raise CfrecError("The figures need matplotlib. Install cfrec_fast with its extra [report].") from error

_STYLES: dict[str, dict[str, Any]] = {
    "accent": {"color": "#d55e00", "marker": "o"},
    "refit": {"color": "#0072b2", "marker": "s"},
}


def draw_errors(rows: list[Row], path: Path) -> None:
    own = figure_rows(rows, "accent")
    figure, panels = _figure(own, "Figure 2. NCF's error on MovieLens", "Training MSE", "Held-out RMSE")
    for panel, name in zip(panels, ("training_mse", "rmse"), strict=True):
        panel.plot(*_columns(own, "dim", name), color="#333333", marker="o")
    _save(figure, path)


def draw_explanations(rows: list[Row], path: Path) -> None:
    accent = figure_rows(rows, "accent")
    first = accent[0]
    title = f"Figure 3. Explaining NCF on MovieLens ({first['users']} users, protocol {first['protocol']})"
    figure, (success, size) = _figure(accent, title, "ESP, with its 95% interval", "AES")
    for method, style in _STYLES.items():
        dims, esp, low, high, aes = _columns(
            figure_rows(rows, method), "dim", "esp", "esp_low", "esp_high", "aes"
        )
        success.plot(dims, esp, label=NAMES[method], **style)
        success.fill_between(dims, low, high, color=style["color"], alpha=0.15, linewidth=0)
        size.plot(dims, aes, **style)
    pairwise = _columns(accent, "dim", "esp_pairwise")
    success.plot(*pairwise, label="ACCENT, pairwise", color=_STYLES["accent"]["color"], linestyle="--")
    success.plot(*_columns(accent, "dim", "placebo"), label="Placebo", color="#666666", linestyle=":")
    success.set_ylim(-0.02, 1.02)
    success.yaxis.set_major_formatter(PercentFormatter(1))
    size.set_ylim(0, 1.05 * size.get_ylim()[1])
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    _save(figure, path)


def _columns(rows: list[Row], *names: str) -> list[list[float]]:
    return [[row[name] for row in rows] for name in names]


def _figure(rows: list[Row], title: str, *labels: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, 3.8), dpi=110, layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(1, len(labels))
    for panel, label in zip(panels, labels, strict=True):
        panel.set(xlabel="Embedding dimension", ylabel=label, xticks=[row["dim"] for row in rows])
        panel.grid(alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png")
