"""Explanations as sentences that a person can read."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cfrec_fast.errors import InputError

if TYPE_CHECKING:
    from cfrec_fast.data.interactions import Interactions

Id = int | str

# Control characters, line separators and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """`text` with the characters that a terminal would obey spelled out as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def listed(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


class Narrator:
    """Puts explanations into words. `data` supplies titles and values; without it, IDs stand alone."""

    def __init__(self, data: Interactions | None) -> None:
        self.data = data

    @cached_property
    def verb(self) -> str:
        if self.data is None:
            return "had"
        if self.data.kind == "ratings":
            return "rated"
        return "played" if self.data.values.max(initial=0) > 1 else "clicked"

    @property
    def noun(self) -> str:
        return {"rated": "ratings", "had": "interactions"}.get(self.verb, f"{self.verb} items")

    def title(self, item: Id | None) -> str | None:
        """The item's title, if it has one."""
        title = None if self.data is None or item is None else self.data.title(item)
        return None if title == str(item) else title

    def name(self, item: Id | None) -> str:
        title = self.title(item)
        return printable(f"item {item}" if title is None else f'"{title}"')

    def amount(self, value: float | None) -> str:
        """A rating or a count in words; empty where it says nothing."""
        if value is None or self.verb == "clicked":
            return ""
        if self.verb == "played" and value == int(value):
            return "once" if value == 1 else f"{value:,.0f} times"
        return f"{value:g}"

    def history(self, why: Any) -> dict[str, float]:
        """The user's values by item. The keys are text, as files may spell an ID either way."""
        if why.history is not None:
            return dict(zip(map(str, why.history), why.history_values or [], strict=False))
        if self.data is None:
            return {}
        try:
            row = self.data.user_rows([why.user])[0]
        except InputError:
            return {}
        rows = slice(*self.data.offsets[row : row + 2])
        items = self.data.item_ids[self.data.items[rows]].tolist()
        return dict(zip(map(str, items), self.data.values[rows].tolist(), strict=True))

    def sentence(self, why: Any) -> str:
        if not why.removed:
            return self._without_set(why)
        return f"{self.claim(why)} because you {self.verb} {listed(self._causes(why))}. {self.outcome(why)}"

    def outline(self, why: Any) -> list[str]:
        """The sentence in several lines, with one for each member of a long set."""
        if len(why.removed) < 3:
            return [self.sentence(why)]
        causes = (f"    {cause}" for cause in self._causes(why))
        return [f"{self.claim(why)} because you {self.verb}", *causes, f"  {self.outcome(why)}"]

    def claim(self, why: Any) -> str:
        """What is being explained."""
        if why.target is not None:
            return f"Recommended {self.name(why.item)} rather than {self.name(why.target)}"
        if (why.top_n or 1) > 1:
            return f"Recommended {self.name(why.item)} in your top {why.top_n}"
        return f"Recommended {self.name(why.item)}"

    def outcome(self, why: Any) -> str:
        """What happens without the set, and how sure that is."""
        without = "Without it" if len(why.removed) == 1 else "Without them"
        place = " takes its place" if (why.top_n or 1) > 1 else ""
        notes = {True: " (confirmed by retraining)", False: " (not confirmed by retraining)", None: ""}
        note = " (a close call)" if why.status == "weak" else notes[why.certified]
        return f"{without}: {self.name(why.replacement)}{place}{note}."

    def _causes(self, why: Any) -> list[str]:
        history = self.history(why)
        amounts = (self.amount(history.get(str(item))) for item in why.removed)
        return [
            f"{self.name(item)} ({amount})" if amount else self.name(item)
            for item, amount in zip(why.removed, amounts, strict=True)
        ]

    def _without_set(self, why: Any) -> str:
        if why.status == "no_candidates":
            if why.target is not None:
                return f"You cannot get {self.name(why.target)}: you have had it, or it is no candidate."
            if why.top_n is not None and why.item is not None:
                item = self.name(why.item)
                return f"Your top {why.top_n} does not hold {item}, or nothing could take its place."
            return "There are too few items left to recommend, so there is nothing to explain."
        if why.target is not None and why.target == why.item:
            return f"Recommended {self.name(why.item)}: it is first already."
        claim = "" if why.item is None else f"{self.claim(why)}. "
        if why.status == "no_history":
            return f"{claim}You have no {self.noun} that could explain it."
        if why.status == "failed":
            return f"{claim}The search for an explanation failed numerically."
        return f"{claim}No set of your {self.noun} within the limits changes that."
