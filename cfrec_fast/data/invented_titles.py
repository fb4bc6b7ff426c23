"""Film titles for generated data."""

import numpy as np

_ADJECTIVES = """Amber Bitter Borrowed Brass Broken Burning Careful Clockwork Copper Crimson Crooked Distant
Drifting Electric Emerald Endless Faded Forgotten Frozen Gentle Glass Golden Hidden Hollow Humble Iron Ivory
Lonely Lucky Marble Midnight Narrow Northern Painted Paper Patient Quiet Restless Rusty Scarlet Secret Silver
Sleeping Stolen Sunken Velvet Wandering Winter"""
_NOUNS = """Anchor Archive Balloon Bridge Canyon Caravan Carnival Castle Comet Compass Courier Desert Engine
Ferry Forest Fountain Fox Garden Harbour Heron Highway Horizon Hotel Island Kingdom Lantern Letter Library
Lighthouse Meadow Mirror Mountain Orchard Orchestra Parade Planet Railway River Sailor Signal Sparrow Station
Tailor Tide Tower Valley Violin Voyage"""
_PATTERNS = ("The {}", "{}", "Beyond the {}", "Return to the {}", "Song of the {}", "The Last {}")
_FIRST_YEAR, _YEARS = 1950, 75


def invent_titles(count: int, rng: np.random.Generator) -> list[str]:
    """Distinct titles. A name comes back, with another year, only once all names are used."""
    pairs = [f"{adjective} {noun}" for adjective in _ADJECTIVES.split() for noun in _NOUNS.split()]
    names = [pattern.format(pair) for pattern in _PATTERNS for pair in pairs]
    order, years = rng.permutation(len(names)).tolist(), rng.integers(_YEARS, size=len(names)).tolist()
    titles = []
    for number in range(count):
        lap, place = divmod(number, len(names))
        sequel = f" {lap // _YEARS + 1}" if lap >= _YEARS else ""
        titles.append(f"{names[order[place]]}{sequel} ({_FIRST_YEAR + (years[place] + lap) % _YEARS})")
    return titles
