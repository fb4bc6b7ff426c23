"""What a trainer that samples its negatives does to the vector of a user."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Training:
    """Penalties count against the sum of the user's losses."""

    pairwise: bool
    chances: Tensor
    """By item, in proportion to how often it is drawn as a negative."""
    ratio: float = 1.0
    """Negatives for each positive, if not pairwise."""
    repeats: bool = False
    """Whether an interaction's value says how often it occurs."""
    redraws: bool = True
    """Whether a negative from the history is drawn again, rather than skipped."""
    decay: float = 0.0
    decay_share: float = 0.0
    """More decay for each interaction."""
    restraint: float = 0.0
    """The penalty on leaving the trained vector that training for a limited time amounts to."""
    adam_restraint: float = 0.0
    """More of it for each coordinate, times the root of the curvature there."""
