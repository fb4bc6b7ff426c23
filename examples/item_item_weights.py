"""Explain any model whose scores are the history times a matrix. This one counts what goes together."""

import numpy as np
import scipy.sparse

import cfrec_fast as cf

data = cf.generate(users=300, items=200, ratings=9_000)
x = scipy.sparse.csr_array((np.ones(len(data)), (data.users, data.items)), (data.n_users, data.n_items))
together = x.T @ x
weights = together / np.sqrt(together.diagonal())  # rows and columns follow data.item_ids

model = cf.ItemItem.from_weights(data, weights, binary=True)
why = cf.Explainer(model).explain(range(1, 21))
print(sum(one.smallest for one in why), "sets are proved smallest.")
print(why[0])
print(cf.verify(model, why))
