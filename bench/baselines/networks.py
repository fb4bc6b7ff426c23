"""Mult-VAE (Liang et al., 2018) and SASRec (Kang and McAuley, 2018) in plain PyTorch, trained briefly."""

import torch
from torch import nn
from torch.nn import functional


class MultVAE(nn.Module):
    def __init__(self, items, hidden=600, latent=200):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(items, hidden), nn.Tanh(), nn.Linear(hidden, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.Tanh(), nn.Linear(hidden, items))

    def posterior(self, x):
        return self.encoder(functional.dropout(functional.normalize(x), 0.5, self.training)).chunk(2, 1)

    def forward(self, x):
        return self.decoder(self.posterior(x)[0])

    def loss(self, x):
        mean, log_variance = self.posterior(x)
        logits = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
        return (0.2 * divergence - (logits.log_softmax(1) * x).sum()) / len(x)


class SASRec(nn.Module):
    """Reads item rows that are padded on the left with −1."""

    def __init__(self, items, length=50, dim=64):
        super().__init__()
        self.item, self.position = nn.Embedding(items + 1, dim, padding_idx=0), nn.Embedding(length, dim)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(dim, 2, 2 * dim, 0.0, batch_first=True, norm_first=True) for _ in "12"
        )
        self.norm = nn.LayerNorm(dim)
        for table in (self.item, self.position):
            nn.init.normal_(table.weight, std=0.05)

    def states(self, sequences):
        length = sequences.shape[1]
        x = (8 * self.item(sequences + 1) + self.position.weight) * (sequences >= 0)[..., None]
        x = functional.dropout(x, 0.2, self.training)
        causal = nn.Transformer.generate_square_subsequent_mask(length, x.device)
        for block in self.blocks:
            x = block(x, causal, is_causal=True)
        return self.norm(x)

    def forward(self, sequences):
        return self.states(sequences)[:, -1] @ self.item.weight[1:].T

    def loss(self, windows):
        """Each next item against 256 items that the whole batch shares."""
        known = windows[:, :-1] >= 0
        states, following = self.states(windows[:, :-1])[known], self.item(windows[:, 1:][known] + 1)
        others = self.item(torch.randint(1, len(self.item.weight), (256,)))
        logits = torch.cat([(states * following).sum(1, keepdim=True), states @ others.T], 1)
        return -logits.log_softmax(1)[:, 0].mean()


def rows_of(data, users):
    matrix = torch.zeros(len(users), data.n_items)
    for row, user in zip(matrix, users.tolist(), strict=True):
        row[data.items[data.offsets[user] : data.offsets[user + 1]]] = 1
    return matrix


def events_of(data, user):
    offsets, positions = data.events
    return torch.tensor(data.items[positions[offsets[user] : offsets[user + 1]]], dtype=torch.int64)


def windows_of(data, users, length=51):
    """A random stretch of each user's events."""
    windows = torch.full((len(users), length), -1)
    for window, user in zip(windows, users.tolist(), strict=True):
        events = events_of(data, user)
        part = events[torch.randint(max(1, len(events) - length + 1), ()) :][:length]
        window[length - len(part) :] = part
    return windows


def train(kind, data, steps=400):
    torch.manual_seed(0)
    network = kind(data.n_items)
    batch_of, size, rate = (rows_of, 128, 1e-3) if kind is MultVAE else (windows_of, 64, 5e-3)
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    for _ in range(steps):
        optimizer.zero_grad()
        network.loss(batch_of(data, torch.randint(data.n_users, (size,)))).backward()
        optimizer.step()
    return network.eval()
