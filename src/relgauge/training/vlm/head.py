"""The label tokens' rows of the output matrix: where they start, and their calibration.

An output matrix has no bias, so the direction that all states share stands in for one. A tuned judge is then still a
plain language model.
"""

import torch
from torch import Tensor
from torch.nn import functional


def starting_rows(no_and_yes: Tensor, states: Tensor, targets: Tensor) -> Tensor:
    """[levels, width]: spaced from the model's own No row to its Yes row, with biases fitted to the labels."""
    direction = no_and_yes[1] - no_and_yes[0]
    direction = direction - (states.mean(0) @ direction) * constant(states)
    direction = direction / (states @ direction).square().mean().sqrt().clamp(min=0.1)
    return _refitted(torch.outer(torch.linspace(-1, 1, targets.shape[1]), direction), states, targets, penalty=0.05)


def calibrated_rows(rows: Tensor, states: Tensor, targets: Tensor) -> Tensor:
    """Refitted to held-out labels, since training leaves some levels more likely than people find them."""
    return _refitted(rows, states, targets, penalty=2.0)


def constant(states: Tensor) -> Tensor:
    """The row whose logit is about 1 for every prompt: along the mean state, and across the ways that states vary."""
    spread, mean = states.T.cov(correction=0), states.mean(0)
    row = torch.linalg.solve(spread + states.square().mean() * torch.eye(len(mean)), mean)
    return row / (row @ mean)


def _refitted(rows: Tensor, states: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """The rows with a fitted scale and a fitted bias for each level. `penalty` is an L2 penalty on both."""
    shared = constant(states)
    logits, ones = states @ rows.T, states @ shared
    changes = torch.zeros(1 + len(rows), requires_grad=True)

    def cost() -> Tensor:
        search.zero_grad()
        moved = (1 + changes[0]) * logits + torch.outer(ones, changes[1:])
        loss = functional.cross_entropy(moved, targets) + penalty * changes.square().sum() / len(states)
        loss.backward()
        return loss

    search = torch.optim.LBFGS([changes], max_iter=50, line_search_fn="strong_wolfe")
    search.step(cost)
    return ((1 + changes[0]) * rows + torch.outer(changes[1:], shared)).detach()
