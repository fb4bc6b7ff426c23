"""What the names of columns say about their roles."""

import re

_USERS = """customer reviewer member visitor client account listener player reader person buyer shopper rater
viewer student cust usr profile u"""
_ITEMS = """movie film product business article book song track artist game anime album video recipe
restaurant place venue beer joke show content course news app hotel asin isbn sku stockcode prod i"""
_ID = r"(?:ids?|idx|index|key|no|nr|number|code|uuid|sha1)"

# For each role, patterns from the surest down.
_PATTERNS = {
    "user": [
        f"user{_ID}",
        "users?",
        f"(?:{'|'.join(_USERS.split())}){_ID}",
        f"(?:{'|'.join(_USERS.split())})s?",
        "username|(?:session|author|playlist)(?:id)?",
    ],
    "item": [
        f"item{_ID}",
        "items?",
        f"(?:{'|'.join(_ITEMS.split())}){_ID}",
        f"(?:{'|'.join(_ITEMS.split())})s?",
        f"parentasin|(?:item|{'|'.join(_ITEMS.split())})(?:name|title)|title",
    ],
    "ratings": [
        "ratings?",
        "stars?|overall|(?:user|my|review|star|book|movie|item|product)(?:rating|score)|rating(?:value|stars)",
        "score|rate|grade|preference|label|liked?",
    ],
    "counts": [
        "(?:play|listen|click|view|purchase|visit|event|watch)?(?:count|cnt)s?",
        "weight|(?:n|num|total)?(?:plays|listens|clicks|views|purchases|visits)|clicked|quantity|qty|frequency",
        "confidence|playtime|watchtime|hours(?:played)?",
    ],
    "quantity": ["quantity|qty"],
    "timestamp": [
        "timestamp|unix.*time|datetime|ts|tstamp|epoch",
        "time|date|timestamp.+|.+timestamp",
        "(?:created|updated|rated|review|rating|event|order|invoice|purchase|watched)(?:at|on|date|time)|tdat",
        ".+edat|(?:click|visit|transaction|interaction|action|start)(?:date|time)|when|datum",
    ],
    "title": ["title", f"(?:item|{'|'.join(_ITEMS.split())})(?:name|title)"],
    "name": ["name|.+title|label", "description"],
    "id": [_ID],
    "features": ["genres?|categor(?:y|ies)|tags?|features?"],
}


def plain(name: str) -> str:
    """ "User-ID" and RecBole's "user_id:token" are both "userid"."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().lower())


def best(header: list[str] | None, role: str) -> list[int]:
    """The positions of the names that suit the role best."""
    names = [plain(name) for name in header or ()]
    for pattern in _PATTERNS[role]:
        if found := [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return found
    return []


def known(row: list[str]) -> int:
    """How many cells of a row are the best name for some role."""
    return len({index for role in _PATTERNS for index in best(row, role)})


def is_bookkeeping(name: str) -> bool:
    """Whether this names an index or another ID, which cannot be a rating."""
    return re.fullmatch(rf"|x|row|unnamed\d*|(index)?level\d|.*{_ID}", plain(name)) is not None
