"""The constants of wrapping a model that was trained elsewhere. *Unrecorded* is as in training.py."""

# Whether a model knows its data

STANDARD_ERRORS = 3.0
"""By how many a model's lead over strangers must stand out from chance. A convention, and not tuned."""
LEAST_EVIDENCE, LEAST_JUDGED_USERS = 300, 100
"""With fewer interactions, or users of a function, even the right data may not stand out. Unrecorded."""
MATCHED_IDS, MATCHED_INTERACTIONS, LEAST_MATCHED_IDS = 2048, 64, 32
"""How many IDs are matched with their rows, on how many interactions each, and from how many IDs on."""
MATCHING_PROBES, MATCHING_RANK, MATCHING_STRANGERS, MATCHING_FOLDS = 32, 12, 128, 8
"""How many scores describe a row, in how many directions; against how many rows it stands; and the folds."""
MATCHING_SHRINKAGE, MATCHING_GUARDS = 8, (2, 0.002, 0.2)
"""The interactions at which a trait counts half; the ridges of the slopes and of the errors, and the weight
of a doubtful row. These and the sizes above are first guesses."""
EVIDENT, LEAST_BESIDE = 5.5, 100
"""The standard errors by which another numbering must win, and the IDs it takes to expect a lead over the
neighbouring rows. On the models below, right data reached 4.3, and led its neighbours by 6.2 or more."""
MISFIT_LEAST, MISFIT_CLOSE, MISFIT_SLOPE, MISFIT_SPREADS = (4, 0.025), 0.4, (0.2, 0.5), (1, 1.6, 2)
"""A group of misfits: its least number and share; the share of IDs that must fit closely; how many misfits
each fairly and each poorly fitting ID accounts for; and the spread of the sums of one to three views.
Chosen on 156 factorizations of MovieLens, Last.fm, Yelp and generated data, so that none is refused."""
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
