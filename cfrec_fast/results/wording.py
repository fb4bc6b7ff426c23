"""What is said about an explanation: one template for each shape that a row can have."""

from typing import NamedTuple

from cfrec_fast.results.narrator import noun_for


class Cause(NamedTuple):
    label: str
    """A few plain words, for a list of causes."""
    statement: str
    advice: str


CAUSES = {
    "short_history": Cause(
        "Too short a history",
        "You have too few {noun} to explain that.",
        "Only a longer history can help.",
    ),
    "nothing_removable": Cause(
        "Nothing in the history may be named",
        "None of your {noun} may be named.",
        "Allow more with removable.",
    ),
    "size_limit": Cause(
        "It would take too many interactions",
        "No set of {at_most} your {noun} was found to change that.",
        "Raise max_size.",
    ),
    "impossible": Cause(
        "Nothing that may be removed would change it",
        "No set of your {noun} that may be named changes that.",
        "That is proved, so a longer search cannot help.",
    ),
    "not_in_list": Cause(
        "The item is not in their list",
        "Your top {top_n} does not hold {{item}}{ranked}.",
        "Raise top_n, or ask why not with target.",
    ),
    "unknown_user": Cause(
        "Unknown to the model",
        "The model does not know this user.",
        "Check the ID, or give their history with histories.",
    ),
    "no_candidates": Cause(
        "Too few items left to recommend",
        "There are too few items left to recommend, so there is nothing to explain.",
        "Allow more candidates, or ask about a shorter list.",
    ),
    "not_found": Cause(
        "The search found nothing",
        "No set of your {noun} was found to change that.",
        "The item may suit nearly everyone; a larger k tries more rivals.",
    ),
    "target_unavailable": Cause(
        "The item cannot be recommended to them",
        "You cannot get {{target}}: you have had it, or it is no candidate.",
        "Choose another target.",
    ),
    "already_first": Cause(
        "The item is first already",
        "Recommended {{item}}: it is first already.",
        "Leave out target to ask why.",
    ),
    "numerical_failure": Cause(
        "The calculation failed",
        "The search for an explanation failed numerically.",
        "Train with a larger penalty.",
    ),
    "trainer_noise": Cause(
        "Retraining cannot be predicted",
        "Retraining this model varies more than your {noun} matter, or cannot be done.",
        'Ask with claim="rescored".',
    ),
}
NOT_RECOMMENDED = ("not_in_list", "unknown_user", "no_candidates", "target_unavailable")
"""The causes whose rows do not say that their `item` is recommended."""


class Shape(NamedTuple):
    """All that decides a row's wording."""

    verb: str
    size: int
    """0, 1, or 2 for more."""
    has_item: bool
    has_target: bool
    by_rival: bool
    """The set works mostly by holding the replacement down."""
    percent: int | None
    """The confidence, rounded down."""
    status: str
    cause: str | None
    claim: str
    smallest: bool
    top_n: int | None
    max_size: int | None
    rank: int | None
    resurfaces: bool | None
    certified: bool | None


def template(row: Shape) -> str:
    """The slots are {item}, {replacement}, {target} and {members}, which brings the gaps around it."""
    recommended = "Recommended {item}" + (f" in your top {row.top_n}" if (row.top_n or 1) > 1 else "")
    if row.has_target:
        recommended += " rather than {target}"
    if row.size == 0:
        says_item = row.has_item and row.cause not in (*NOT_RECOMMENDED, "already_first")
        return f"{recommended}. " * says_item + _cause(row)

    if row.by_rival and not row.has_target:
        recommended += " rather than {replacement}"
    them, one = ("it", "It") if row.size == 1 else ("them", "One of them")
    outcome = (
        f"Retrained without {them}, the model would recommend {{replacement}} instead"
        if row.claim == "retrained"
        else f"Remove {them} from your history and you get {{replacement}} instead"
    )
    certainty = _certainty(row)
    return (
        f"{recommended} because you {row.verb}{{members}}{outcome}{f' ({certainty})' * bool(certainty)}."
        + " No smaller set does that." * (row.smallest and row.size > 1)
        + f" {one} would itself be recommended once removed, unless filtered out." * bool(row.resurfaces)
        + (f" {_cause(row)}" if row.cause else "")
    )


def _certainty(row: Shape) -> str:
    judge = "retraining" if row.claim == "retrained" else "the model"
    if row.certified is not None:
        return f"{'' if row.certified else 'not '}confirmed by {judge}"
    if row.percent is None:
        return "a close call" * (row.status == "weak")
    if row.percent >= 100:
        # Only `certified` means that a retraining took place.
        return "by an exact formula" if row.claim == "retrained" else f"confirmed by {judge}"
    return f"{'only ' * (row.status == 'weak')}{row.percent}% sure"


def _cause(row: Shape) -> str:
    cause = CAUSES[row.cause or "not_found"]
    # Without a rank, the item is either further down or cannot be recommended at all.
    ranked = ", or nothing could take its place" if row.rank is None else f": it is number {row.rank:,}"
    statement = cause.statement.format(
        noun=noun_for(row.verb),
        top_n=row.top_n or 1,
        ranked=ranked,
        at_most="an allowed number of" if row.max_size is None else f"at most {row.max_size:,} of",
    )
    return f"{statement} {cause.advice}"
