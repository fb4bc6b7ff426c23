"""Explain PyTorch Geometric's LightGCN."""

import torch
from torch_geometric.nn import LightGCN

import cfrec_fast as cf

torch.manual_seed(0)
data = cf.generate(users=100, items=120, ratings=2_000)
liked = torch.stack([torch.tensor(data.users), torch.tensor(data.items) + data.n_users]).long()
edge_index = torch.cat([liked, liked.flip(0)], 1)

net = LightGCN(data.n_users + data.n_items, embedding_dim=16, num_layers=3)
optimizer = torch.optim.Adam(net.parameters(), lr=0.1)
for _ in range(80):
    others = torch.stack([liked[0], torch.randint(data.n_users, net.num_nodes, liked[0].shape)])
    scores = net(edge_index, torch.cat([liked, others], 1))
    optimizer.zero_grad()
    net.recommendation_loss(*scores.chunk(2)).backward()
    optimizer.step()

model = cf.wrap(net, data)  # or, with node numbers for IDs: cf.wrap(net, edge_index, users=data.n_users)
why = cf.Explainer(model).explain()
print(why[why.sizes > 0][0])
print(cf.verify(model, why))
