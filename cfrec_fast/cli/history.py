import json
from typing import Annotated

from typer import Option

from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import AsJson, ModelPath


def history(
    model_path: ModelPath,
    user: Annotated[list[str], Option(metavar="USERS", help="IDs with commas between, or a file of IDs.")],
    as_json: AsJson = False,
) -> None:
    """Show what the model knows of a user: their interactions, the highest value first."""
    import pyarrow as pa

    import cfrec_fast as cf
    from cfrec_fast.cli.id_lists import user_list
    from cfrec_fast.data.notes import counted
    from cfrec_fast.results.narrator import Narrator

    data = cf.load(model_path).data
    for row in data.user_rows(user_list(data.user_ids, user)):
        own, name = slice(*data.offsets[row : row + 2]), data.user_ids[row].item()
        order = (-data.values[own]).argsort(kind="stable")
        items, values = pa.array(data.item_ids[data.items[own][order]]), data.values[own][order]
        rows = zip(
            items.to_pylist(),
            map(float, map(str, values)),
            Narrator(data).titles(items).to_pylist(),
            strict=True,
        )
        if as_json:
            terminal.show(json.dumps({"user": name, "item": i, "value": v, "title": t}) for i, v, t in rows)
        else:
            terminal.show(
                [f"User {name}: {counted(len(values), 'interaction')}", f"{data.kind[:-1]:>7}  item"]
            )
            terminal.show(f"{v:7g}  {i}" + f'  "{t}"' * (t is not None) for i, v, t in rows)
