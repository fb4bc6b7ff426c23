"""The results of the paper's experiments as Markdown, beside the paper's own figures."""

import math
from collections.abc import Iterable, Sequence

from cfrec_fast.evaluate.paper.claim import trend
from cfrec_fast.evaluate.paper.experiments import Row
from cfrec_fast.evaluate.paper.plan import TABLE_DIM, TABLE_KS, Setting
from cfrec_fast.evaluate.paper.sources import Source

NAMES = {"accent": "ACCENT", "fia": "FIA", "db-fm": "DB-FM", "refit": "Refit"}
PUBLISHED = {
    ("MovieLens", "accent"): (0.022, (54, 9.759), (54, 9.759), (53, 9.906)),
    ("MovieLens", "fia"): (0.022, (50, 11.9), (50, 11.9), (49, 12.061)),
    ("MovieLens", "db-fm"): (0.375, (10, 1.2), (9, 1.222), (7, 1.286)),
    ("Yelp", "accent"): (0.113, (27, 11.667), (29, 11.862), (27, 12.667)),
    ("Yelp", "fia"): (0.113, (22, 10.591), (22, 10.136), (20, 11.05)),
    ("Yelp", "db-fm"): (0.375, (9, 1.0), (7, 1.0), (5, 1.0)),
}
"""The paper's Table 2: MSE, then ESP in percent and AES at each K."""
_CLAIMED = {
    "esp": ("ESP in points", 100, -1),
    "esp_pairwise": ("pairwise ESP in points", 100, -1),
    "aes": ("AES", 1, 1),
}
"""Each measure's label and scale, and the sign of a change for the worse."""


def table_rows(rows: Iterable[Row]) -> list[Row]:
    """The rows of Table 2, with the paper's figures where it has any."""
    found = []
    for row in rows:
        if row["model"] == "FM" or row["dim"] == TABLE_DIM:
            paper: tuple = PUBLISHED.get((row["data"], row["method"]), ())
            esp, aes = paper[1 + TABLE_KS.index(row["k"])] if paper else (math.nan, math.nan)
            mse = paper[0] if paper else math.nan
            found.append({**row, "paper_mse": mse, "paper_esp": esp / 100, "paper_aes": aes})
    return found


def figure_rows(rows: Iterable[Row], method: str | None = None) -> list[Row]:
    """The rows of Figures 2 and 3, by dimension."""
    methods = (method,) if method else ("accent", "refit")
    wanted = {("MovieLens", "NCF", each, TABLE_KS[0]) for each in methods}
    own = (row for row in rows if (row["data"], row["model"], row["method"], row["k"]) in wanted)
    return sorted(own, key=lambda row: (row["method"], row["dim"]))


def markdown(rows: list[Row], sources: Sequence[Source], setting: Setting) -> str:
    parts = ["# The paper's experiments", _method(setting)]
    for source in sources:
        data, own = source.train, [row for row in table_rows(rows) if row["data"] == source.name]
        parts += [
            f"## Table 2: {source.name}",
            f"{source.description} Trained on {len(data):,} ratings by {data.n_users:,} users of "
            f"{data.n_items:,} items; {len(source.test):,} held out.",
            _table(map(_model_line, {row["model"]: row for row in own if row["method"] != "refit"}.values())),
            _table(map(_method_line, own)),
            f"Each method against refit on the same model, at K = {TABLE_KS[0]}:",
            _table(_paired_line(row) for row in own if row["k"] == TABLE_KS[0] and row["method"] != "refit"),
        ]
    parts += [
        f"## Figures 2 and 3: NCF on MovieLens by dimension, K = {TABLE_KS[0]}",
        "![Errors by dimension](figure2.png)",
        "![ESP and AES by dimension](figure3.png)",
        _table(map(_dimension_line, figure_rows(rows, "accent"), figure_rows(rows, "refit"))),
        "## Are more accurate models harder to explain?",
        "The paper finds so. Each cell is the change from the least accurate of these models to the most "
        "accurate, along a line fitted to them, with its 95% interval. Lower ESP or higher AES is harder.",
        claim_table(rows),
    ]
    return "\n\n".join(parts) + "\n"


def claim_table(rows: list[Row]) -> str:
    """The rows may come from runs with several seeds."""
    asked = [
        ("accent", "esp"),
        ("accent", "esp_pairwise"),
        ("accent", "aes"),
        ("refit", "esp"),
        ("refit", "aes"),
    ]
    return _table(_claim_line(figure_rows(rows, method), measure) for method, measure in asked)


def _method(setting: Setting) -> str:
    ncf = (
        "and judged by the protocol `published`, with runs of that length"
        if setting.protocol == "published"
        else "then trained on until it stands still, and judged by the protocol `warm`"
    )
    shared = f"Up to {setting.group} users share" if setting.group > 1 else "Each user has"
    return (
        f"Up to {setting.users} users, drawn with seed {setting.seed}. NCF is trained for "
        f"{setting.ncf_steps:,} steps with the original code's settings, {ncf}. FM averages "
        f"{setting.fm_sweeps:,} sweeps and is judged by fresh chains; DB-FM has T2 = {setting.t2}. "
        f"{shared} a retraining, and a set that several methods or values of K give is retrained once.\n\n"
        "ESP counts the users whose replacement comes first after retraining; brackets hold its 95% "
        "interval. Pairwise ESP only asks that the replacement pass the old item. The original code counts "
        "that, so it is the figure to set against the paper's. The placebo is the share of users whose "
        "first item changes when nothing is removed."
    )


def _model_line(row: Row) -> dict[str, str]:
    return {
        "Model": row["model"],
        "Training MSE": _number(row["training_mse"], 3),
        "Paper's MSE": _number(row["paper_mse"], 3),
        "Held-out RMSE": _number(row["rmse"], 3),
        "NDCG@10": _number(row["ndcg"], 3),
        "Recall@10": _number(row["recall"], 3),
        "Placebo": _share(row["placebo"]),
    }


def _method_line(row: Row) -> dict[str, str]:
    return {
        "Explainer": "DB-FM" if row["method"] == "db-fm" else f"{NAMES[row['method']]} on {row['model']}",
        "K": str(row["k"]),
        "With a set": _share(row["explained"]),
        "ESP": _esp(row),
        "AES": _number(row["aes"], 1),
        "Displaced": _share(row["displacement"]),
        "Pairwise ESP": _share(row["esp_pairwise"]),
        "Paper's ESP": _share(row["paper_esp"]),
        "Paper's AES": _number(row["paper_aes"], 1),
    }


def _paired_line(row: Row) -> dict[str, str]:
    return {
        "Explainer": NAMES[row["method"]],
        "Same ESP: p (McNemar)": f"{row['p_against_refit']:.2g}",
        "Users where both hold": str(row["shared_with_refit"]),
        "Size there": _number(row["size_on_shared"], 1),
        "Refit's size there": _number(row["refit_size_on_shared"], 1),
    }


def _dimension_line(accent: Row, refit: Row) -> dict[str, str]:
    return {
        "Dimension": str(accent["dim"]),
        "Training MSE": _number(accent["training_mse"], 3),
        "Held-out RMSE": _number(accent["rmse"], 3),
        "Placebo": _share(accent["placebo"]),
        "ACCENT ESP": _esp(accent),
        "ACCENT pairwise": _share(accent["esp_pairwise"]),
        "ACCENT AES": _number(accent["aes"], 1),
        "Refit ESP": _esp(refit),
        "Refit AES": _number(refit["aes"], 1),
    }


def _claim_line(rows: list[Row], measure: str) -> dict[str, str]:
    label, scale, harder = _CLAIMED[measure]

    def cell(error: str) -> str:
        found = trend([row[error] for row in rows], [scale * row[measure] for row in rows])
        if math.isnan(found.change):
            return "–"
        return f"{found.change:+z.1f} [{found.low:+z.1f}, {found.high:+z.1f}]: {found.verdict(harder)}"

    return {
        "Measure": f"{NAMES[rows[0]['method']]}, {label}",
        "By training MSE": cell("training_mse"),
        "By held-out RMSE": cell("rmse"),
    }


def _esp(row: Row) -> str:
    return f"{_share(row['esp'])} [{100 * row['esp_low']:.0f}, {100 * row['esp_high']:.0f}]"


def _share(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.0%}"


def _number(value: float, decimals: int) -> str:
    return "–" if math.isnan(value) else f"{value:.{decimals}f}"


def _table(lines: Iterable[dict[str, str]]) -> str:
    first, *rest = lines
    cells = [list(first), ["---"] * len(first), *(line.values() for line in (first, *rest))]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
