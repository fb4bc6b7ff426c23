"""Explain implicit's BM25Recommender. Its Cosine and TF-IDF recommenders are wrapped in the same way."""

import numpy as np
import scipy.sparse
from implicit.nearest_neighbours import BM25Recommender

import cfrec_fast as cf

data = cf.generate(users=300, items=200, ratings=9_000)
user_items = scipy.sparse.csr_matrix((np.ones(len(data)), (data.users, data.items)))
bm25 = BM25Recommender(K=20)
bm25.fit(user_items, show_progress=False)

model = cf.wrap(bm25, user_items)
why = cf.Explainer(model).explain(range(10))  # IDs are the matrix's row and column numbers
print(why[0])
print(cf.verify(model, why))
