"""Which column holds the users, the items, the ratings and the times."""

from dataclasses import dataclass

from cfrec_fast.data.notes import note
from cfrec_fast.data.readers import names
from cfrec_fast.data.readers.table import NUMBER, Table
from cfrec_fast.data.readers.times import DATE, holds_times
from cfrec_fast.errors import InputError

Choice = str | int | None
"""A column's name, its position from 0, None to find it, or False for no such column."""

_OPTIONS = "Choose them with user=, item= and rating=, and timestamp= for times, by name or position from 0."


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
    shown = range(min(table.width, 30))
    listed = [table.label(at) for at in shown]
    if not table.header:
        listed = [f"{at} ({str(one.cells[0])[:30]!r})" for at, one in table.load(shown).items()]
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
    if str(choice).isdecimal() and int(choice) < table.width:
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
        kind = next((one for one in ("ratings", "counts") if names.best([table.header[rating]], one)), None)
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

    is_placed = None not in (found["user"], found["item"])
    if is_placed and "rating" in wanted and kind != "counts" and found["rating"] is None:
        others = [at for at, name in enumerate(free()) if not names.is_bookkeeping(name)]
        for at, column in table.load(others).items():
            if not holds_times(column) and column.mostly(NUMBER):
                remedy = "Choose the ratings with rating=, or count events with kind='counts'."
                raise unclear(table, f"cannot tell whether {table.label(at)} holds ratings", remedy)


def _by_order(table: Table, found: dict[str, int | None], wanted: list[str]) -> None:
    """Without a header the order is MovieLens's: user, item, rating, time."""
    columns = table.load(at for at in range(table.width) if at not in found.values())
    free = [at for at, column in columns.items() if not column.is_empty]
    guessed = [role for role in wanted if role != "timestamp"]
    ids = sum(role != "rating" for role in guessed)
    if (time := next((at for at in free[ids:] if holds_times(columns[at])), None)) is not None:
        free.remove(time)
        found["timestamp"] = time if "timestamp" in wanted else found["timestamp"]
    if guessed and len(free) > ids + 1:
        remedy = f"{_OPTIONS} If each line is a user and their items, give layout='lists'."
        raise unclear(table, "it has no header, and more columns than user, item, rating and time", remedy)
    taken = dict(zip(guessed, free, strict=False))
    found.update(taken)
    for role in [role for role in taken if role != "rating"]:
        if what := _other_than_ids(table, role, found):
            problem = f"it has no header, and column {taken[role]} holds {what} where the {role}s should be"
            raise unclear(table, problem, _OPTIONS)
    if ids and table.name != "The table":
        roles = ", ".join(f"column {at} for the {role}" for role, at in found.items() if at is not None)
        note(f"{table.name} has no header. Taking {roles}; user=, item= and rating= choose otherwise.")


def _other_than_ids(table: Table, role: str, found: dict[str, int | None]) -> str | None:
    column, rating = table.column(found[role] or 0), found["rating"]
    if column.is_text and column.mostly(DATE):
        return "times"
    if role == "item" and rating is not None and found["timestamp"] is None:
        unix = column.mostly(r"1[0-7]\d{8}(?:\d{3})?") and table.column(rating).mostly(r"\d{3,}")
        return "times" if unix else None
    if role == "item" and rating is None and found["timestamp"] is not None and len(column.cells) > 50:
        return "stars" if column.where(r"|[0-5](?:[.,][05])?").all() else None
    return None
