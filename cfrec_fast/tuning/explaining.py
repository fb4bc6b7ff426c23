"""The constants of searching, and of the estimates that it rests on.

A *unit* is the spread of a model's scores over that of a typical five-star model, and scales all that is
measured in scores.
"""

# Searching

POOL = 48
"""How many of a user's best items refit works on. Its origin is unrecorded."""
POOL_BEYOND_LIST = 16
"""For a long list, the pool holds this many more."""
OUTSIDERS = 8
"""How many of the best items after a removal are checked for strangers to the pool."""
ATTEMPTS = 4
"""Searches for one user, when the whole catalogue refutes the sets. Not tuned."""
RETRY_CAUTION = 8.0
"""The factor on the margin after the model itself has refuted a set. Three retries span 0.125 to 64."""
CERTIFY_CAUTIONS = (2.5, 6.0, 15.0)
"""The factor on the margin in each round of repairs by `certify`: geometric, and not tuned."""
ROUNDING = 2e-6
"""The relative lead that survives summing float32 in another order: about 16 units in the last place."""

# Refit. Chosen on MovieLens and yelp-core40, by the share of sets that hold under retraining.

FIVE_STAR_SPREAD = 0.85
"""Of the scores of the training data, for MF and NCF on MovieLens. It defines the unit."""
CLEAR_LEAD = 0.002
"""In units: a lead after a warm retraining that a longer one does not undo. No margin is smaller."""
FOLD_IN_CAUTION = 0.125
"""The share of the usual margin that a rescored set starts with, since folding in confirms it."""
TEMPERATURE = 0.03
"""In units: the search also works against the rivals that are about this far behind the best."""
OVERSHOOT = 1.15
"""The items' feedback is the largest cause of a retraining's overshoot, but other users add to it."""
SAMPLED_LEVERAGE_DATA = 2_000_000
"""From this many ratings on, MF's leverage comes from a sample. Below, the exact one takes under 0.2 s."""
LEVERAGE_SAMPLE, LEAST_LEVERAGE_SAMPLE, TYPICAL_POPULAR_ITEM = 8, 512, 8
"""An item's sample has this many ratings for each number of its vector, and at least that many. A user's
leverage is taken on an item of this many samples' worth. Chosen on a tenth of the generated ML-25M, where
99.7% of the sets are those of the exact leverage. Half the sample gave 99.5%, but suits a small λ less."""
NETWORK_SCHEDULES = ((0.7, 0.002, 0.7), (0.3, 0.0, 0.3))
"""(share of the items' adaptation, softness of ReLU, rate). The first folds histories in. A module's set has
to convince both, since a search finds the errors of any one refit."""
NETWORK_STEPS, MODULE_STEPS, DOT_STEPS = 30, 24, 12
"""Of one such refit. A module's steps are exact Gauss-Newton steps, so it needs fewer."""
FREE_RATE = 8.0
"""High enough for the line search to decide nearly every step. Not tuned."""
SEARCH_SCHEDULES: dict[str, tuple[tuple[float, float, float, int, float, float, float], ...]] = {
    "network": ((0.4, 0.00015, 0.16, 36, 0.5, 0.5, 0.7), (0.4, 0.00015, 0.4, 8, 0.5, 2.0, 0.7)),
    "mixed": ((1.0, 0.002, 1.0, 5, 0.2, 9.0, 0.7),),
}
"""The fields of a `Schedule`: for the search's final refit, and for the rough one if that differs. Chosen by
the distance from real retrainings, on networks of 480 users of ML-1M, on default NCFs of ML-100K, and with a
look at `ncf-converged`. On a network, a higher rate leaps ridges that retraining does not."""
NCF_FEEDBACK, NCF_REACH = 1.4, 0.93
"""The factor on the items' feedback, to which other users add; and the share of the sum of Adam's rates that
a coordinate can travel. Chosen likewise, on default NCFs of ML-100K as it is and with its tastes diluted."""
FOLD_IN_ROUNDS = 6
"""Refits in a row that fold in a history whose loss is not quadratic."""
KINK_BAND = 5e-6
"""ReLU's slope is ½ this close to zero. The narrowest band in which float32 gives float64's sets."""
TANGENT_ROUNDS, TANGENT_STRIDE = 12, 0.5
"""A round on a module's tangents aims to close this share of the gaps. Tangents do not hold for the whole
way, and on them alone a goal may seem out of reach that the module does reach."""

# Calibration. docs/confidence.md gives the method.

CONFIDENCE = 0.9
LEVELS = (0.02, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995)
"""Where the errors' quantiles are kept. Model files rely on this."""
USUAL_HISTORY, HISTORY_RANGE = 32, (2, 1000)
"""Where an error's scale is stated, and the lengths beyond which it is not extrapolated. Likewise."""
LEAST_MARGIN = 0.5
"""In scales, for an estimate that hardly ever overstates a lead. Not tuned."""
TRAINER_NOISE = 0.03
"""In units. The base margins of MF and NCF stay below this, and those of sampling trainers far above it."""
PRIOR_WIDTHS, LARGEST_POWER = (2.0, 2.0, 2.0, 0.4, 0.4), 0.75
"""How far a fit strays from the prior's logarithms and powers: about their spread among 20 pairs of a model
and a data set. There the support of the items explained nothing beyond the history's length."""
RETRAININGS, RETRAININGS_UNASKED, LEAST_RETRAININGS = 20, 10, 2
MOST_SETS, LEAST_SETS, LEAST_USERS = 400, 30, 200
"""400 sets place a 90% quantile to ±1.5 points, and 30 to ±5. Fewer users seldom give 30."""
GROUP_SHARE, LARGEST_GROUP_SHARE, ENOUGH_SETS = 0.01, 0.15, 200
"""The share of all users in one retraining; and how far it may grow, to get enough sets. At 2% of ML-100K's
users, their effect on each other is a fifth to three quarters of the error that is measured."""
SHORT_HISTORY = 12
"""Data whose median history is shorter takes the priors for sparse data. Between the two kinds: not tuned."""
NCF_SPARE_RETRAININGS, NCF_CALIBRATED = 3, (4000, 2_000_000)
"""Default training took as long as 7 to 21 retrainings on three data sets. With fewer users than this, three
groups are so large a share that the prior is the better guide; with more ratings, it takes fewer epochs."""
ALLOWANCE, LEAST_REACHING = 1.0, 50
"""In standard errors of the level that decides `found`; and the least sets of a second look at those that
reach a high level. Neither was tuned."""
CORRECTED_ITEMS, GAIN_RANGE = 10, (0.1, 1.0)
"""A correction is fitted on this many of each user's best items. Its gain only discounts, since a set has to
win without it too. Not tuned."""
LEAST_DRIFT_GAIN = 0.1
"""The share of the squared error that the drift has to remove, to be worth a slower search. On ML-100K it
removed nothing for replays of SVD and ALS, 13% to 20% for BPR's, and 50% to 96% where training goes on."""
UNTRIED_ALLOWANCE = 2.0
"""Where no set was searched with the correction, whose errors a search finds. With 1, implicit's BPR had
87% to 95% of its found sets hold, on ML-100K and Last.fm."""
SLOPE_WIDTH, SLOPE_RANGE = 0.3, (-0.5, 0.7)
"""The prior's spread and the bounds for the error's slope on the lead. Not tuned. Among ten ways to get the
levels, tried with four trainers on ML-100K, ML-1M and Last.fm, this was the simplest of the best."""
USERS_PER_SET = 4
"""How many users are searched for each set wanted, where most have none. A matter of cost."""
CHAIN_NOISE, POSTERIOR_SWEEPS = 0.02, 2000
"""In units: the noise that FM's priors are stated for, and that so many sweeps are taken to have where it was
not measured. On five sets from ML-100K and ML-1M it was 0.003 to 0.027."""
SAMPLE_NOISE = 0.018, 0.04
"""The shares of an FM's estimate that are its samples' noise, from which on it is faint and swamped. On sets
from ML-100K and ML-1M, all came true up to 0.013, five sixths near 0.03, and at most half beyond 0.08."""
ITEMS_PER_RANK = 20
"""With fewer, an FM's estimate counts as faint. It was so on generated ratings with 4, and not with 22."""
PRIORS: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "dot": (
        (0.0014, 0.0052, 0.017, -0.2, 0.1),
        (-39.8, -18.4, -9.4, -4.8, -2.4, -1.6, -0.3, 0.4, 2.0, 2.6, 3.9),
    ),
    "dot, sparse": (
        (0.0015, 0.011, 0.11, 0.1, 0.8, 0.4),
        (-16.8, -7.4, -2.6, -1.1, -0.3, -0.1, 0.5, 1.1, 3.0, 4.7, 27.2),
    ),
    "faint posterior": (
        (0.022, 0.082, 0.0061, 0.1, 0.1, 1.2),
        (-2.3, -0.1, 1.1, 1.7, 2.3, 2.8, 3.4, 4.6, 7.2, 7.2, 9.3),
    ),
    "frozen": (
        (0.00097, 0.0037, 0.0019, 0.0, 0.0, 0.2),
        (-3.3, -0.9, 0.1, 0.9, 1.6, 2.3, 3.1, 4.1, 5.5, 6.1, 6.1),
    ),
    "implicit, sparse": (
        (0.072, 0.021, 0.0099, 0.8, 0.5, 1.0),
        (-5.4, -2.5, -0.7, 0.0, 0.7, 1.1, 1.9, 2.8, 5.1, 5.5, 8.3),
    ),
    "mixed": (
        (0.0021, 0.009, 0.0017, 0.5, 0.1, 2.0),
        (-7.6, -3.8, -1.0, -0.1, 0.8, 1.3, 2.1, 2.8, 3.8, 4.8, 7.5),
    ),
    "network": (
        (0.006, 0.05, 0.04, 0.0, 0.0, 0.0),
        (-2.1, -1.0, -0.2, 0.0, 0.2, 0.5, 1.0, 2.2, 4.7, 7.4, 11.9),
    ),
    "posterior": (
        (0.02, 0.034, 0.015, -0.2, 0.4, 0.7),
        (-7.3, -3.7, -1.4, -0.4, 0.4, 0.9, 1.6, 2.7, 4.4, 6.4, 9.8),
    ),
    "sampled": (
        (0.086, 0.045, 0.042, 0.1, 0.0, 0.3),
        (-1.4, -0.4, 0.9, 1.8, 2.6, 3.3, 4.1, 6.4, 6.7, 6.7, 7.2),
    ),
    "sampled by Adam": (
        (0.086, 0.045, 0.042, 0.1, 0.0, 0.3),
        (-2.7, -1.5, -0.5, 0.2, 0.9, 1.4, 4.1, 6.4, 6.7, 6.7, 8.8),
    ),
    "sampled network": (
        (0.11, 0.024, 0.58, 0.1, 0.2, 0.7),
        (-2.8, -1.8, -0.3, 0.7, 2.2, 3.0, 3.9, 6.5, 7.9, 7.9, 11.2),
    ),
    "sampled network, sparse": (
        (0.021, 0.082, 0.021, 0.3, -0.1, 0.1),
        (-2.0, -0.1, 0.7, 1.3, 2.1, 2.6, 3.5, 4.2, 4.9, 6.0, 6.4),
    ),
    "sampled, sparse": (
        (0.16, 0.066, 0.011, -0.1, 0.4, 0.0),
        (-0.2, 0.8, 2.4, 3.8, 5.1, 5.9, 7.6, 8.7, 9.2, 9.2, 9.5),
    ),
    "steady": (
        (0.013, 0.028, 0.0061, -0.3, 0.7, 0.1),
        (-3.7, -2.1, -0.8, 0.0, 0.8, 1.3, 1.9, 2.6, 4.3, 5.5, 5.5),
    ),
    "steady, sparse": (
        (0.0092, 0.044, 0.023, 0.2, 0.6, 0.6),
        (-4.0, -1.8, -0.6, 0.0, 0.8, 1.3, 2.1, 3.4, 4.9, 8.0, 10.2),
    ),
    "swamped posterior": (
        (0.0079, 0.13, 0.0084, -0.4, 0.2, 0.8),
        (1.2, 2.5, 4.0, 4.8, 5.4, 6.0, 7.7, 9.1, 10.5, 10.5, 10.5),
    ),
    "unsettled": (
        (0.075, 0.014, 0.025, 0.2, 0.2, 1.3),
        (-2.4, -1.0, 0.0, 0.7, 1.7, 2.4, 3.7, 6.6, 7.8, 7.8, 8.2),
    ),
    "unsettled, sparse": (
        (0.2, 0.042, 0.049, 0.8, 0.4, 1.5),
        (-4.5, -2.7, -1.2, 0.3, 2.7, 4.3, 7.1, 13.3, 17.6, 20.9, 27.3),
    ),
}
"""A `Calibration`'s scale and doubt, and its errors. bench/priors.py measures them, and names the models and
data of each. One without a doubt has its worst case's error at every level."""

WRAP_BUDGET = 6.0
"""Seconds of retraining in `wrap`. The costs below are seconds too, on one core of an AMD EPYC."""
SGD_COST, TRAINSET_COST = (5e-8, 1.5e-9), 2e-6
"""For each interaction in an epoch, and each factor of it; and for building Surprise's trainset."""
ALS_COST = (2e-8, 1e-9, 3e-10)
"""The same in a sweep, and for each user and item and the square of the factors."""
RECBOLE_COST = 3e-6
TORCH_COST = (3e-5, 4e-9, 1e-10)
"""With its backward pass: for each operation, each number that it writes, and each product in a matrix's."""

# Trainers that sample their negatives

SAMPLING_TEMPERATURE = 0.1
"""In units, and about the noise of a retraining, which can bring up a rival from that far behind."""
SAMPLING_GAIN = 1.5
"""The items follow a vector that moves, and training draws it on faster than a penalty allows. Retraining
moved scores 1.2 to 1.8 times as far as the user's problem alone says, on two libraries and two data sets."""
HARD_NEGATIVES, OTHER_NEGATIVES = 192, 512
"""A user's best items, and a sample of the rest, stand for all negatives. A matter of cost."""

# Item-item models

ADDITIVE_ROUNDING = 0.6 * ROUNDING
"""The relative lead that the search asks for. Just above what confirming a set does, so that few are lost."""
ADDITIVE_BEYOND_LIST, ADDITIVE_SUBSETS = 30, 256
"""For a list or a target: how many more of the best items the search works on, and how many subsets it tries
after being greedy. On ML-100K, twice as many of either give sets less than 1% smaller."""
EASE_BEND = 1 / 64
"""Refitting scales item j's score by about 1 + P[j, j]·score² / (1 − leverage) at most. The margin starts
with this share of that, and the retries take it past the whole."""
EASE_PENALTIES = tuple(6400 / 2**step for step in range(10))
"""Those that are tried by default, for values of 1. Of two that rank alike, the first is taken."""
EASE_TRIAL_ITEMS, EASE_TRIAL_USERS, EASE_HELD_OUT, EASE_TRIAL_LIST = 1000, 1500, 0.2, 20
"""The trial's model, its judges, the share of their histories that is hidden, and the length of their lists.
A matter of cost, and not tuned."""

# Functions of the history. The search's constants were chosen with Mult-VAE and SASRec on ML-100K, by the
# size of the sets that push the first item out of the top 10, and by the forward passes that they took.

REFRESHED_STEPS, SCREENED_STEPS = 6, 3
"""How many single steps are tried in a round: by what they gained last time, and by a fresh gradient."""
STRIDE, LONGEST_STRIDE = 0.4, 16
"""Several steps at once are tried too: those that should cover this share of the way to the goal."""
STRIDE_DISCOUNT = 0.6
"""The gain of n steps at once is divided by n to this power. Below 1, it favours strides, which are cheap."""
FIRST_SUFFIXES, LATER_SUFFIX = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48), 3
"""How many of a sequence's latest items are removed at once: in the first round, and at most in others."""
SWAPS = 2
"""How often a set that is one too small to be accepted swaps a member, before the search ends."""
RIVALS_BEHIND, BLEND_OF_GAP, BLEND_OF_SPREAD = 24, 0.3, 0.1
"""The search works against the rivals this many places around the last one. Their weights fade over these
shares of the remaining gap and of the spread of their scores."""
EXHAUSTED_CHOICES = 6
"""With no more removable items than this, all 63 sets are tried. A matter of cost."""
MOST_NOISE = 2e-3
"""The share of the scores' spread by which a function may differ between calls. Not tuned: it lies far
above the rounding of float32, and below the effect of any dropout."""
NOISE_MARGIN = 4.0
"""A set must lead by this many times the largest difference seen: two scores, each off by twice as much."""

# LightGCN. Chosen on ml-latest-small and Last.fm, by the share of users with a set and then by its size.

GRAPH_RIVALS = 96
"""How many items beyond the list are followed. Half as many explain a tenth fewer items out of the top 10."""
GRAPH_ROUNDS = 2
"""Proposals for one user. A third found nothing more."""
GRAPH_PREFIXES = ((0.5, 0), (0.75, 0), (1, -2), (1, -1), (1, 0), (1, 1), (1.25, 2), (2, 2))
"""(factor, summand) on the size that seems enough, for each size that is tried. Not tuned."""
GRAPH_REACH = 0.5
"""How far beyond the goal a proposal aims, in largest single gains. 0.1 and 2 do slightly worse."""
GRAPH_ROUNDING = 1e-5
"""The least lead, as a share of the best score. Not tuned: over 20 times the error against float64."""

# Reasons

REASONS_ROUNDING = 10 * ROUNDING
"""The relative lead of a decisive row of an item-item model. Subtracting rounds worse than a fresh sum."""

# Ordering a whole history. Chosen by fidelity on 604 training users of LXR's MF, and on no test user.

ORDERING_STAGES = 10
"""Twice as many take twice as long, and gain 0.003 in POS and 0.002 in DEL."""
ORDERING_TACTICS = ((0.0, 0.0), (0.75, 0.1), (1.0, 0.2))
"""(how much the rivals count, softness as a share of the spread of the list). The first suits the score,
the second for the top 5 and the third for the top 20. The best of them for each user gains 0.01 on each."""
ORDERING_LIST, ORDERING_FAR = 20, 60
"""The ranks that matter, and the rank at which the rivals count half."""
ORDERING_SCORE_SHARE = 0.25
"""In choosing a tactic: what the score counts beside the rank. At 1, DEL gains 0.003 and POS loses 0.005."""
ORDERING_RIVALS = 100
"""How many items beyond the list are followed, for a model without gradients. A matter of cost."""

# The paper's methods

PAIR_DAMPING = 1e-6
"""As in the original ACCENT code."""
