"""The constants of the trainers. Penalties are for ratings in stars, against the sum of squared errors.

*Unrecorded* marks a value whose choice left no record. The default models that result from it are measured
in docs/benchmarks.md. Many of these are replayed by the protocol `scratch`: to change one changes what that
gives for models that are already saved.
"""

# All trainers

RATING_SPREAD = 1.1
"""About that of MovieLens's five-star ratings."""
LEAST_RATING_SPREAD = 0.5
"""In stars. Below it, a long tail has set the range of the ratings. Unrecorded."""
FIRST_SIZE = 0.1
"""Of the random initial factors and embeddings. Unrecorded."""
WARM_SWEEPS, ALS_INFLUENCE_SWEEPS = 12, 3
"""Of a warm retraining, and of data-based influence. Twelve were enough on ML-100K. Three is not measured."""
LEAST_TASTE, MOST_ALIKE, HANDFUL = 0.03, 0.5, 20
"""A model is personal if this share of the ratings' spread is taste, and at most this share of users get the
same first item. Fewer users than a handful are not judged. Unrecorded."""
MENDING_FACTORS = (1.0, 0.9, 0.81, 0.72, 0.6, 0.45, 0.3, 0.15, 0.05, 0.01)
"""On the usual penalty for dense data, in turn, until the model is personal. Unrecorded."""

# Sparse ratings. Chosen by held-out error on ML-100K and ML-1M, thinned out or with their users split.

LONG_HISTORY = 40
"""Data with a shorter median history is sparse. At a median of 29, the penalties for dense data predicted
1.7% worse than biases alone; at 58, 3% better."""
FEWEST_TO_JUDGE = 5_000
"""Fewer ratings leave too few to hold out, and count as dense. Not tuned."""
HELD_OUT_SHARE, MOST_HELD_OUT = 0.15, 200_000
"""Not tuned."""
BIAS_ROUNDS, BIAS_PENALTIES = 15, (0.1, 1000.0)
"""Rounds of empirical Bayes, and bounds for degenerate data. They came within 0.2% of a grid's best error."""
SPARSE_DIM = 32
"""Not tuned. The penalties that sparse data gets leave few factors alive."""
FIRST_RUNG, RUNG = 4.0, 1.2
"""The penalties that are tried. The best lay between 6 and 14, and the error is flat within a rung of it."""
RUNG_SWEEPS, RUNG_RELAXATION, DEAD_FACTORS = 5, 1.4, 0.005
"""For each penalty; and the factors' part of a score, in stars, at which trying ends. Not tuned."""
LEAST_GAIN = 0.001
"""Factors must remove this share of the biases' squared error, beyond one standard error. Not tuned."""
KEPT_GAIN, LEAST_LEAD = 0.7, 0.5
"""A lower penalty must come within a standard error of this share of the best gain, and lead the biases by
this many. At the best penalty, most users often get the same first item. Generated data was in view too."""
NCF_LEAST_GAIN, NCF_KEPT_GAIN = 0.01, 0.5
"""A network is tried where MF gains this much, and must reach this share of that. On half of ML-100K, one
that only just beat the biases on the held-out ratings lost to them on others."""
WELL_RATED = 10
"""FM's prior is also fixed where the median item has fewer ratings. ml-latest-small has 3, and ML-100K 27."""
FM_FACTOR_PRECISION = 10.0
"""Of 6, 8, 10, 14, 20 and 50, the lowest at which two chains differed on at most 3% of first items.
ml-latest-small was in view too."""

# MF

ROOMY_DIM, LARGE_DATA = 128, 500_000
"""With more factors than the penalty lets live, the optimum is unique: every seed reaches it, and soon.
Large data gets half as many. Where large begins is unrecorded."""
MF_PENALTY, MF_PENALTY_RANGE, MF_CRAMPED_PENALTY = (0.46, 0.85), (2.0, 17.0), 10
"""A factor and a power of the ratings for each user and item; its bounds; and the least penalty as `dim`
nears 0. For a model that is accurate and personal. The data that they were fitted to is unrecorded."""
MF_RELAXATION, MF_SETTLED, MF_MOST_SWEEPS = 1.75, 5e-5, 100
"""Training ends when a sweep moves scores by less than this share of the ratings' spread. Unrecorded."""
MF_LARGE_SWEEPS, MF_LARGE_RELAXATION, MF_MOMENTUM = (10, 20, 4, 10), 1.75, 0.85
"""(opening sweeps, leaps, sweeps to each leap, closing sweeps), to end about as still as 100 exact sweeps do
on ML-1M and on a tenth of the generated ML-25M. Leaps are stable while (relaxation − 1)^sweeps is below ⅓."""
MF_CG_STEPS = 2
"""For each vector in each sweep. On ML-1M, one step left ten times the drift, and three were no quicker."""
MF_TURNS = (2, 4, 8)
"""The sweeps before which the factors are turned onto their principal axes, all within the opening.
Not tuned."""

# ImplicitMF. All unrecorded.

IMPLICIT_ALPHA = 2.0
IMPLICIT_PENALTY = 0.4
"""The share of the largest singular value of noise."""
IMPLICIT_MOST_STEPS_TO_MEDIAN = 4096
"""With more, the values are measurements and not counts."""
IMPLICIT_ROUGH_SWEEPS, IMPLICIT_RELAXATION, IMPLICIT_SETTLED, IMPLICIT_MOST_SWEEPS = 5, 1.6, 2e-4, 300

# NCF

NCF_PENALTIES, NCF_MOST_PENALTY = ((1400, 0.6), (5.0, 0.25)), 12
"""For weights and for embeddings, a factor and a power of the ratings in 100,000s; and a bound for the
latter. They keep the GMF half alive, which lowers held-out error and gives nearly every user an explanation.
The data that they were fitted to is unrecorded."""
NCF_MENDED_RANK = 0.7
"""Over the factor on the decays, the GMF dimensions that may live. Unrecorded."""
NCF_RATE, NCF_OPENING_STEPS, NCF_BATCHES, NCF_BATCH_RANGE = 3e-2, 8000, 8, (1024, 2**18)
"""The opening, which is fast enough for unsupported dimensions to die out. Unrecorded."""
NCF_ANNEALING_STEPS, NCF_ANNEALING_SHARE, NCF_SETTLED = 1000, 0.2, 0.02
"""The first round on all data, its share of the opening's rate, and the placebo that ends it. Unrecorded."""
NCF_MOST_ROUNDS, NCF_RATINGS_TIMES_ROUNDS = 5, 4_000_000
"""Rounds get longer each time. Large data has fewer, or training could take hours. A matter of cost."""
NCF_WARM_STEPS, NCF_WARM_RATE = 600, 1e-3
"""Of a warm retraining. They were enough on the paper's subset of ML-100K, but move no weight by more
than 0.3; see docs/verification.md."""
NCF_INFLUENCE_STEPS = 100
"""Of 10, 30 and 100 on ML-100K, the only number that gave nearly every user a set; see docs/fm.md."""

# FM

FM_CORRELATION, FM_FIRST_PRECISION = -0.8, 10.0
"""Between a vector's draw and its last one (csrc/core/gibbs/vectors.h); where a chain starts. Unrecorded."""
FM_RANK_PER_DIM, FM_STRETCH = 4, 20
"""The rank of the mean scores, and the most sweeps that are averaged in one piece. Unrecorded."""
FM_FEEDBACK = 1.25
"""The kept samples were drawn with the removed ratings still there, and hold the user back. A fresh chain
moves a gap 1.1 (ML-1M) to 1.9 times (yelp-core40) as far as refit in them does."""
FM_INFLUENCE_SWEEPS = 20
"""A trade of success against time among 2 to 40, on the paper's subset of ML-100K; see docs/fm.md."""

# The losses of trainers that sample their negatives

NEGATIVES, NETWORK_NEGATIVES = 8, 2
"""For each interaction. A network's rows cost far more than those of a dot product. A matter of cost."""
LEAST_IMPLIED_PENALTY = 0.01
"""As a share of the typical curvature. Unrecorded."""
