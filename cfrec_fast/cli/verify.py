import json
import math
from typing import Annotated

from typer import Option

from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import AsJson, Candidates, Device, ExplanationsPath, ModelPath, Scheduler, Seed

_FIGURES = ("esp", "aes", "esp_pairwise", "placebo", "explained")


def verify(
    model_path: ModelPath,
    explanations: ExplanationsPath,
    protocol: Annotated[
        str, Option(help="One of warm, scratch, published (NCF) or continued (FM).")
    ] = "warm",
    sample: Annotated[int | None, Option(help="Check this many, chosen at random.")] = None,
    group: Annotated[int, Option(help="Let this many users share a retraining: quicker, less exact.")] = 1,
    steps: Annotated[int | None, Option(help="The length of each retraining.")] = None,
    candidates: Candidates = None,
    seed: Seed = 0,
    device: Device = "auto",
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Check explanations by retraining the model without each set."""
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
    if as_json:
        figures = {name: getattr(result, name) for name in _FIGURES}
        figures = {name: None if math.isnan(value) else value for name, value in figures.items()}
        how = {"checked": len(result.indices), "protocol": result.protocol, "group": result.group}
        terminal.show([json.dumps(figures | how)])
    else:
        terminal.show(str(result).splitlines())
