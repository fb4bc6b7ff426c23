"""Explain Surprise's SVD."""

from surprise import SVD, Dataset, Reader

import cfrec_fast as cf

data = cf.generate(users=300, items=200, ratings=9_000)
trainset = Dataset.load_from_df(data.to_arrow().to_pandas(), Reader()).build_full_trainset()
svd = SVD(n_factors=16, n_epochs=40, random_state=0).fit(trainset)

model = cf.wrap(svd, data)  # the data is optional here, and brings the titles
why = cf.Explainer(model).explain(data.user_ids[:10])
print(why[0])
print(cf.verify(model, why, protocol="scratch"))
