import json
from typing import Annotated, Any

from typer import Option

from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import AsJson, Candidates, Claim, Device, Histories, ModelPath
from cfrec_fast.cli.startup import load_libraries

_FOLLOWED = 100  # How far down the present list an item's rank is looked up.


def what_if(
    model_path: ModelPath,
    user: Annotated[str, Option(metavar="USER", help="Whose list to show.")],
    without: Annotated[
        list[str], Option(metavar="ITEMS", help="The interactions to forget, by ID or title.")
    ],
    n: Annotated[int, Option("-n", "--n", help="The length of the list.")] = 10,
    candidates: Candidates = None,
    histories: Histories = None,
    claim: Claim = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Show what a user would be recommended without some of their interactions."""
    load_libraries()
    import cfrec_fast as cf
    from cfrec_fast.cli.id_lists import item_list
    from cfrec_fast.cli.inputs import read_histories
    from cfrec_fast.results.narrator import Narrator
    from cfrec_fast.results.text import listed

    model = cf.load(model_path)
    removed = item_list(model.data, without).tolist()
    allowed = item_list(model.data, candidates) if candidates else None
    explainer = cf.Explainer(model, claim=claim, device=device)
    asked: dict[str, Any] = {"candidates": allowed, "histories": read_histories(histories, model.data)}
    items, scores = (part.tolist() for part in explainer.what_if(user, removed, n=n, **asked))
    now = explainer.what_if(user, [], n=max(n, _FOLLOWED), **asked)[0].tolist()
    ranks = {item: rank for rank, item in enumerate(now, start=1)}
    rows = list(enumerate(zip(items, scores, strict=True), start=1))
    if as_json:
        terminal.show(
            json.dumps({"rank": rank, "item": item, "score": score, "rank_now": ranks.get(item)})
            for rank, (item, score) in rows
        )
        return
    name = Narrator(model.data).name
    terminal.show([f"User {user}: without {listed(list(map(name, removed)))}", "rank   now   score  item"])
    terminal.show(
        f"{rank:4}  {ranks.get(item, f'>{len(now)}'):>4}  {score:6.3f}  {name(item)}"
        for rank, (item, score) in rows
    )
