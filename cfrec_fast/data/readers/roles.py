"""Which column holds the users, the items, the ratings and the times."""

import re
from dataclasses import dataclass

from cfrec_fast.data.readers import names
from cfrec_fast.data.readers.table import Table, is_number
from cfrec_fast.errors import InputError

Choice = str | int | None
"""A column's name, its position from 0, None to find it, or False for no such column."""

_OPTIONS = "Choose them with user=, item= and rating=, by name or by position from 0."


@dataclass
class Roles:
    user: int
    item: int
    rating: int | None
    timestamp: int | None
    title: int | None
    kind: str | None
    """What the caller or the name of the column says, if either does."""
    kind_is_chosen: bool


def unclear(table: Table, problem: str, remedy: str) -> InputError:
    shown = range(min(len(table.sample), 30))
    listed = [
        table.label(at) if table.header else f"{at} ({''.join(table.sample[at][:1])[:30]!r})" for at in shown
    ]
    return InputError(f"{table.name}: {problem}. The columns are {', '.join(listed)}. {remedy}")


def position(table: Table, choice: Choice, option: str) -> int | None:
    """Where the chosen column is."""
    if choice is None or choice is False:
        return None
    header = table.header or []
    if choice in header:
        return header.index(str(choice))
    if isinstance(choice, str) and names.plain(choice) in (plain := [names.plain(name) for name in header]):
        return plain.index(names.plain(choice))
    if str(choice).isdecimal() and int(choice) < len(table.sample):
        return int(choice)
    raise unclear(table, f"there is no column {choice!r}", f"Give {option}= a name or a position from 0.")


def find_roles(table: Table, choices: dict[str, Choice], kind: str | None) -> Roles:
    """`choices` has the caller's word on user, item, rating and timestamp."""
    found = {role: position(table, choice, role) for role, choice in choices.items()}
    taken = [at for at in found.values() if at is not None]
    if len(set(taken)) < len(taken):
        raise unclear(table, "one column is chosen twice", _OPTIONS)
    wanted = [role for role, choice in choices.items() if choice is None]
    if table.header:
        _by_name(table, found, wanted, kind)
    else:
        _by_order(table, found, wanted)
    user, item, rating = found["user"], found["item"], found["rating"]
    if user is None or item is None:
        missing = " and ".join(f"the {role}s" for role in ("user", "item") if found[role] is None)
        raise unclear(table, f"cannot tell where {missing} are", _OPTIONS)
    chosen = kind is not None
    if not chosen and table.header and rating is not None:
        kind = next(
            (role for role in ("ratings", "counts") if names.best([table.header[rating]], role)), None
        )
    title = next((at for at in names.best(table.header, "title") if at not in found.values()), None)
    return Roles(user, item, rating, found["timestamp"], title, kind, chosen)


def _by_name(table: Table, found: dict[str, int | None], wanted: list[str], kind: str | None) -> None:
    def free() -> list[str]:
        return ["" if at in found.values() else name for at, name in enumerate(table.header or ())]

    for role in wanted:
        meanings = ["ratings", "counts"][:: -1 if kind == "counts" else 1] if role == "rating" else [role]
        suited = next(filter(None, (names.best(free(), meaning) for meaning in meanings)), [])
        if len(suited) > 1 and role != "timestamp":
            rivals = " and ".join(map(table.label, suited))
            raise unclear(table, f"{rivals} could each be the {role}", f"Choose one with {role}=.")
        found[role] = suited[0] if suited else None

    if (
        "rating" in wanted
        and kind != "counts"
        and found["rating"] is None
        and None not in (found["user"], found["item"])
    ):
        for at, name in enumerate(free()):
            cells = table.sample[at]
            if (
                not names.is_bookkeeping(name)
                and 2 * sum(map(is_number, cells)) > len(cells)
                and not _are_times(cells)
            ):
                remedy = "Choose the ratings with rating=, or count events with kind='counts'."
                raise unclear(table, f"cannot tell whether {name!r} holds ratings", remedy)


def _by_order(table: Table, found: dict[str, int | None], wanted: list[str]) -> None:
    """Without a header the order is MovieLens's: user, item, rating, time."""
    free = [at for at in range(len(table.sample)) if at not in found.values()]
    guessed = [role for role in wanted if role != "timestamp"]
    ids = sum(role != "rating" for role in guessed)
    if times := [at for at in free[ids:] if _are_times(table.sample[at])]:
        free.remove(times[0])
        found["timestamp"] = times[0] if "timestamp" in wanted else found["timestamp"]
    if guessed and len(free) > ids + 1:
        raise unclear(table, "it has no header, and more columns than user, item, rating and time", _OPTIONS)
    found.update(zip(guessed, free, strict=False))


def _are_times(cells: list[str]) -> bool:
    time = (
        r"\d{8,}(\.\d+)?|\d[.,]\d+[eE]\+(0?[89]|1\d)|.*\d[-/. ]\w+[-/., ]+\d{2}.*|[A-Za-z]{3,9} \d+,? \d{4}.*"
    )
    return 2 * sum(re.fullmatch(time, cell[:60]) is not None for cell in cells) > len(cells)
