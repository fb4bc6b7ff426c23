"""Draws docs/size-and-success.png. Run it with ../shared present and tests/ on the path."""

from pathlib import Path

from matplotlib.figure import Figure

import cfrec_fast as cf
from workloads import some_users, trained

MARGINS = (0, 0.5, 1, 2, 4, 8)
USERS, GROUP = 300, 6


def point(model, method, **settings):
    why = cf.Explainer(model, method, device="cpu", **settings).explain(some_users(model.data, USERS))
    result = cf.verify(model, why, group=GROUP, device="cpu")
    print(method, settings, result, flush=True)
    return result.aes, 100 * result.esp


def main():
    model = trained("ncf-converged", "ml-100k-accent")
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    points = [point(model, "refit", margin=margin) for margin in MARGINS]
    axes.plot(*zip(*points, strict=True), "o-", label="refit, labelled with margin=")
    for margin, place in zip(MARGINS, points, strict=True):
        axes.annotate(f"{margin:g}", place, xytext=(0, -14), textcoords="offset points", ha="center")
    axes.plot(*point(model, "accent"), "s", label="accent")
    axes.set(
        xlabel="Mean size of the sets that hold (AES)", ylabel="Users whose set holds (ESP, %)", ylim=(0, 100)
    )
    axes.set_title(f"ncf-converged: {USERS} users, {GROUP} to a warm retraining")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(Path(__file__).parents[1] / "docs" / "size-and-success.png", dpi=110)


if __name__ == "__main__":
    main()
