"""Train EASE, explain it, and check each explanation by fitting the model again."""

import cfrec_fast as cf

model = cf.EASE().fit(cf.generate(users=300, items=200, ratings=9_000))
why = cf.Explainer(model).explain(range(1, 21))
print(why[0])
print(cf.verify(model, why))
