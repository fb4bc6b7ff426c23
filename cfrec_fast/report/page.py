"""Fills the report's template and writes it."""

import base64
import hashlib
import os
from importlib.resources import files
from typing import Any

import numpy as np

from cfrec_fast import __version__, progress
from cfrec_fast.atomic import replacing
from cfrec_fast.data.notes import counted
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.explain.explainer import Explainer
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model, trained
from cfrec_fast.report.cards import card
from cfrec_fast.report.overview import drivers, size_histogram
from cfrec_fast.results.explanations import Explanations
from cfrec_fast.results.reading import read_explanations
from cfrec_fast.results.sentences import printable


def write_report(
    model: Model,
    explanations: Any,
    path: str | os.PathLike[str],
    *,
    verification: Any = None,
    sample: int = 1000,
    users: Any = None,
    candidates: Any = None,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Write one HTML file that works offline.

    Its figures count all `explanations`. Its list holds `sample` of them: those of `users`, then those that
    `verification` checked, then others at random. `candidates` is for explanations that were made with
    candidates and come from a file that cannot hold them.
    """
    template = load_template()
    why = read_explanations(explanations, data=trained(model).data)
    candidates = why.candidates if candidates is None else candidates
    if (
        candidates is None
        and "restricted" in why.table.column_names
        and any(why.table["restricted"].to_pylist())
    ):
        raise InputError("These explanations were made with candidates=. Give the same candidates again.")
    model.candidate_rows(candidates)  # An unknown item is an error.
    holds = {}
    if verification is not None:
        holds = dict(zip(verification.indices.tolist(), verification.holds.tolist(), strict=True))
    positions = _choose(why, users, list(holds), sample, seed)

    with replacing(path) as temporary:
        # The bars show the method's own influence, unless that needs retrainings.
        method = why.settings.get("method")
        explainer = Explainer(model, method if method in ("accent", "fia") else "refit", device=device)
        cards = []
        for position, each in zip(positions.tolist(), why[positions], strict=True):
            with progress.listen(None):
                cards.append(card(explainer, each, holds.get(position), candidates))
            progress.report("Drawing", len(cards), len(positions))
        page = template.render(
            about=_about(model, why),
            total=len(why),
            statuses=why.summary().statuses,
            sizes=why.sizes[why.sizes > 0],
            histogram=size_histogram(why.sizes),
            drivers=drivers(why),
            verification=verification,
            cards=cards,
            narrator=why.narrator,
            name=lambda item: printable(why.narrator.title(item) or f"item {item}"),
        )
        temporary.write_text(page, encoding="utf-8")


def load_template() -> Any:
    try:
        from jinja2 import Environment, StrictUndefined
        from markupsafe import Markup
    except ImportError as error:
        raise CfrecError("The report needs Jinja2. Install cfrec_fast with its extra [report].") from error

    page, style, script = (
        (files(__package__) / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    environment = Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined
    )
    environment.filters.update(
        number="{:,}".format,
        percent=lambda share: f"{share:.1%}".replace(".0%", "%"),
        printable=printable,
        status_line=lambda counts: ", ".join(f"{n:,}\xa0{name}" for name, n in counts.items()),
    )
    # The page's policy lets this one script run and nothing load.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    constants = {"style": Markup(style), "script": Markup(script), "script_hash": script_hash}
    return environment.from_string(page, {**constants, "version": __version__})


def _choose(why: Explanations, users: Any, checked: list[int], sample: int, seed: int) -> np.ndarray:
    """The positions of the explanations to list, in their order."""
    sample, seed = checks.whole("sample", sample, least=0), checks.whole("seed", seed, least=0)
    if max(checked, default=-1) >= len(why):
        raise InputError("This verification is of other explanations.")
    priority = np.random.default_rng(seed).random(len(why))
    priority[checked] += 1
    asked = np.zeros(len(why), bool)
    if users is not None:
        wanted, present = np.atleast_1d(users).astype(str), why.table["user"].to_numpy().astype(str)
        if len(absent := np.setdiff1d(wanted, present)):
            raise InputError(f"There is no explanation for user {absent[0].item()!r}.")
        asked = np.isin(present, wanted)
    priority[asked] += 2
    chosen = np.sort(np.argsort(-priority)[: max(sample, asked.sum())])
    return chosen[np.argsort(~asked[chosen], kind="stable")]


def _about(model: Model, why: Explanations) -> list[str]:
    data = model.data
    rows = counted(len(data), "rating" if data.kind == "ratings" else "interaction")
    users, items = counted(data.n_users, "user"), counted(data.n_items, "item")
    facts = [f"{type(model).__name__} on {rows} of {items} by {users}"]
    return facts + [f"{name} {why.settings[name]}" for name in ("method", "k") if name in why.settings]
