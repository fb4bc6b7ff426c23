"""Scope `full` by pyDVL's block CG. It needs NumPy 1, so it runs as a script in an environment of its own.

python pydvl_solve.py PROBLEM.pt RESULT.pt
"""

import sys
import time

import torch
from pydvl.influence.torch.operator import CgOperator, HessianOperator
from torch.nn.functional import embedding, linear, mse_loss
from torch.utils.data import DataLoader


class NCF(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.weights = torch.nn.ParameterDict({name.replace(".", "_"): w for name, w in weights.items()})

    def forward(self, pairs):
        w, (users, items) = self.weights, pairs.T
        hidden = torch.cat([embedding(users, w["user_mlp"]), embedding(items, w["item_mlp"])], 1)
        for n in range(sum(name.startswith("layers") for name in w) // 2):
            hidden = linear(hidden, w[f"layers_{n}_weight"], w[f"layers_{n}_bias"]).relu()
        products = embedding(users, w["user_gmf"]) * embedding(items, w["item_gmf"])
        return linear(torch.cat([hidden, products], 1), w["out_weight"], w["out_bias"])[:, 0]


def main(source, destination):
    torch.set_flush_denormal(True)
    problem = torch.load(source)
    model, pairs, damping = NCF(problem["weights"]), problem["pairs"], problem["damping"]
    gradients = (
        torch.autograd.grad(score, model.parameters(), retain_graph=True) for score in model(problem["asked"])
    )
    right = torch.stack([torch.nn.utils.parameters_to_vector(gradient) for gradient in gradients])
    right /= right.norm(dim=1, keepdim=True)
    # With the model's own scores as targets, the Hessian is exactly the Gauss-Newton matrix.
    batches = [(pairs, model(pairs).detach())]
    hessian = HessianOperator(model, mse_loss, DataLoader(batches, batch_size=None))
    # pyDVL stops when the residual's norm is below atol².
    options = {"rtol": 0.0, "atol": problem["residual"] ** 0.5, "maxiter": problem["most_steps"]}
    solver = CgOperator(hessian, damping, use_block_cg=True, warn_on_max_iteration=False, **options)
    hessian.apply(right)
    start = time.perf_counter()
    solution = solver.apply(right)
    seconds = time.perf_counter() - start
    residual = (hessian.apply(solution) + damping * solution - right).norm(dim=1).max()
    torch.save({"seconds": seconds, "residual": float(residual)}, destination)


if __name__ == "__main__":
    main(*sys.argv[1:])
