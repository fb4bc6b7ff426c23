"""Explain implicit's ALS. Its BayesianPersonalizedRanking is wrapped in the same way."""

import numpy as np
import scipy.sparse
from implicit.als import AlternatingLeastSquares

import cfrec_fast as cf

data = cf.generate(users=300, items=200, ratings=9_000)
user_items = scipy.sparse.csr_matrix((np.ones(len(data)), (data.users, data.items)))
als = AlternatingLeastSquares(factors=16, regularization=5.0, alpha=2.0, iterations=30, random_state=0)
als.fit(user_items, show_progress=False)

model = cf.wrap(als, user_items)
why = cf.Explainer(model).explain(range(10))  # IDs are the matrix's row and column numbers
print(why[0])
print(cf.verify(model, why))
