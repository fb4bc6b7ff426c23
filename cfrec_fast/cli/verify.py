from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Annotated

from typer import Option

from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import AsJson, Candidates, Device, ExplanationsPath, ModelPath, Scheduler, Seed

if TYPE_CHECKING:
    from cfrec_fast.data.interactions import Interactions
    from cfrec_fast.evaluate.verification import Verification

_FIGURES = ("esp", "aes", "esp_pairwise", "placebo", "explained", "found_hold")


def verify(
    model_path: ModelPath,
    explanations: ExplanationsPath,
    protocol: Annotated[
        str | None,
        Option(help="warm, scratch, published (NCF) or continued (FM). By default, the model's own."),
    ] = None,
    sample: Annotated[int | None, Option(help="Check this many, chosen at random.")] = None,
    group: Annotated[int, Option(help="Let this many users share a retraining: quicker, less exact.")] = 1,
    steps: Annotated[int | None, Option(help="The length of each retraining.")] = None,
    candidates: Candidates = None,
    seed: Seed = 0,
    device: Device = "auto",
    scheduler: Scheduler = None,
    each: Annotated[bool, Option("--each", help="Show the verdict on each explanation.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check explanations, or the decisive ones of some reasons, by retraining the model without each set."""
    import cfrec_fast as cf
    from cfrec_fast.cli.id_lists import item_list
    from cfrec_fast.cluster import connect

    model = cf.load(model_path)
    why = cf.read_explanations(explanations)
    allowed = item_list(model.data, candidates) if candidates else None
    with connect(scheduler) as client:
        result = cf.verify(
            model,
            why,
            protocol=protocol,
            sample=sample,
            group=group,
            steps=steps,
            candidates=allowed,
            seed=seed,
            device=device,
            client=client,
        )
    if each:
        _print_verdicts(result, model.data, as_json)
        terminal.say(str(result))
    elif as_json:
        figures = {name: getattr(result, name) for name in _FIGURES}
        figures = {name: None if math.isnan(value) else value for name, value in figures.items()}
        how = {"checked": len(result.indices), "protocol": result.protocol, "group": result.group}
        trust = {"is_noisy": result.is_noisy, "reliability": [one._asdict() for one in result.reliability()]}
        terminal.show([json.dumps(figures | how | trust)])
    else:
        terminal.show(str(result).splitlines())


def _print_verdicts(result: Verification, data: Interactions, as_json: bool) -> None:
    from cfrec_fast.results.reading import read_explanations

    checked = read_explanations(result.explanations, data=data)
    for why, holds, displaced in zip(checked, result.holds.tolist(), result.displaced.tolist(), strict=True):
        if as_json:
            fields = {
                name: getattr(why, name) for name in ("user", "item", "removed", "replacement", "cause")
            }
            terminal.show([json.dumps(fields | {"holds": holds, "displaced": displaced})])
            continue
        verdict = "fails, as another item takes the place" if displaced else "fails, as the item stays"
        terminal.show(
            [f"User {why.user}: {'holds' if holds else verdict if why.removed else 'no set'}. {why}"]
        )
