"""Fills the report's template and writes it."""

import base64
import hashlib
import os
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import pyarrow as pa

from cfrec_fast import __version__, progress
from cfrec_fast.atomic import replacing
from cfrec_fast.data.notes import counted
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.evaluate.ownership import check_made_by, shared_candidates
from cfrec_fast.evaluate.verification import Verification
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model, trained
from cfrec_fast.report.cards import cards
from cfrec_fast.report.overview import OUTCOMES, drivers, outcomes, size_histogram
from cfrec_fast.results.explanations import Explanations
from cfrec_fast.results.narrator import Id, Narrator, noun_for
from cfrec_fast.results.reading import read_explanations
from cfrec_fast.results.text import printable
from cfrec_fast.results.wording import CAUSES, NOT_RECOMMENDED

_MOST_LISTED = 500_000  # about 7 MB of IDs


def write_report(
    model: Model,
    explanations: Any,
    path: str | os.PathLike[str],
    *,
    verification: Verification | None = None,
    sample: int = 1000,
    users: Any = None,
    candidates: Any = None,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Write one HTML file that works offline.

    It counts and lists all `explanations`, and shows `sample` of them in full: those of `users`, then those
    that `verification` checked, then others at random. `candidates` is for explanations that were made with
    candidates and come from a file that cannot hold them.
    """
    template = load_template()
    why = read_explanations(explanations, data=trained(model).data)
    candidates = shared_candidates(why, candidates)
    if candidates is not None:
        model.data.item_rows(candidates)  # An unknown item is an error.
    if (unfounded := check_made_by(model, why, candidates)).any():
        first = why[int(unfounded.argmax())]
        raise InputError(
            f"{counted(unfounded.sum(), 'explanation')} of an item that this model does not recommend,"
            f" such as {first.item!r} for user {first.user!r}. Give the model that made them."
        )
    holds = {}
    if verification is not None:
        if verification.fingerprint != model.fingerprint():
            raise InputError("This verification is of another model. Verify with this one.")
        verification = verification.about(why)
        holds = dict(zip(verification.indices.tolist(), verification.holds.tolist(), strict=True))
    shown = _choose(why, users, list(holds), sample, seed)
    listed = np.append(shown, np.delete(np.arange(len(why)), shown))[: max(_MOST_LISTED, len(shown))]
    narrator, outcome, driving = Narrator(model.data), outcomes(why), drivers(why)

    @cache
    def name(item: Id) -> str:
        return printable(narrator.titles(pa.array([item]))[0].as_py() or f"item {item}")

    with replacing(path) as temporary:
        drawn, coming = [], cards(model, why[shown], candidates, device)
        for position in shown.tolist():
            with progress.listen(None):
                drawn.append((next(coming), holds.get(position)))
            progress.report("Drawing", len(drawn), len(shown))
        page = template.render(
            about=_about(model, why),
            total=len(why),
            unit="user" if len(why.table["user"].unique()) == len(why) else "question",
            counts={key: n for key, n in zip(OUTCOMES, np.bincount(outcome).tolist(), strict=False) if n},
            claims=why.table["claim"].unique().to_pylist(),
            confidences=why.table["confidence"].filter(why.sizes > 0).drop_null().to_numpy(),
            sizes=why.sizes[why.sizes > 0],
            histogram=size_histogram(why.sizes),
            drivers=driving,
            verification=verification,
            cards=drawn,
            index={
                "users": list(map(printable, why.table["user"].take(listed).to_pylist())),
                "outcomes": outcome[listed].tolist(),
                "labels": list(OUTCOMES.items()),
                "drivers": [np.flatnonzero(np.isin(listed, each.positions)).tolist() for each in driving],
                "isWhole": len(listed) == len(why),
            },
            noun=noun_for(narrator.scale.verb),
            name=name,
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
        percent=_percent,
        printable=printable,
        counted=counted,
    )
    # The page's policy lets this one script run and nothing load.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    constants = {"style": Markup(style), "script": Markup(script), "script_hash": script_hash}
    words = {"labels": OUTCOMES, "causes": CAUSES, "not_recommended": NOT_RECOMMENDED, "version": __version__}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(page, constants | words)


def _percent(share: float) -> str:
    """Only none and all read 0% and 100%."""
    return f"{share if share in (0, 1) else np.clip(share, 0.001, 0.999):.1%}".replace(".0%", "%")


def _choose(why: Explanations, users: Any, checked: list[int], sample: int, seed: int) -> np.ndarray:
    """The positions of the explanations to show in full, in their order."""
    sample, seed = checks.whole("sample", sample, least=0), checks.whole("seed", seed, least=0)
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


def _about(model: Model, why: Explanations) -> str:
    data = model.data
    rows = counted(len(data), "rating" if data.kind == "ratings" else "interaction")
    users, items = counted(data.n_users, "user"), counted(data.n_items, "item")
    method = f", explained by the method {why.settings['method']}" if "method" in why.settings else ""
    return f"Model {model.fingerprint()}: {type(model).__name__} on {rows} of {items} by {users}{method}."
