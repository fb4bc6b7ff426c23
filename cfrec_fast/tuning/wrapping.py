"""The constants of wrapping a model that was trained elsewhere. *Unrecorded* is as in training.py."""

# Whether a model knows its data

STANDARD_ERRORS = 3.0
"""By how many a model's lead over strangers must stand out from chance. A convention, and not tuned."""
LEAST_EVIDENCE, LEAST_JUDGED_USERS = 300, 100
"""With fewer interactions, or users of a function, even the right data may not stand out. Unrecorded."""
MISFIT_JUDGED, MISFIT_STRANGERS, MISFIT_ROWS, MISFIT_BASELINE = 256, 16, (10, 64), 128
"""The check for a partial mismatch: how many IDs it judges, against how many strangers, on how many
interactions each at least and at most, and how many random pairs give the usual score. Unrecorded."""
LEAST_MISFITS = 0.025
"""The share of IDs that must fit like strangers for data to be refused. Chosen with the ratios in
adapters/self_check.py on MovieLens, Last.fm, Yelp and generated data, so that right data hardly ever is."""
ALS_LEAST_SWEEPS, ALS_SCALE_SLACK = 5, 0.02
"""After this many sweeps, the factor on ALS's scores that fits its own data best is this near 1.
Unrecorded."""

# What a model leaves unsaid

RECBOLE_USUAL_EPOCHS = 50
"""RecBole does not note when it stopped early, so at most this many epochs are assumed. Unrecorded."""
MOST_UNREST = 0.05
"""A module stands still if refitting with nothing removed changes at most this share of first items."""
AGREEING_PENALTIES = (0.25, 1.2)
"""The penalty that a module's weights imply, over the stated one, where the two agree. The paper's NCF,
which has not converged, gives 0.36. AdamW's decay gives far less."""
ALS_DRIFT, LARGEST_ALS_DRIFT = 15, 0.04
"""A slow drift adds up over the 15 sweeps of a usual retraining, but levels off: on ML-100K at about that."""
