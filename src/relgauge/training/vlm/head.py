"""Where the label tokens start: on the line from the model's own No to its Yes, cut where the labels cut it."""

import torch
from torch import Tensor
from torch.nn import functional

_DOUBT = 0.05  # keeps the fit finite for a level that the sample lacks, or that it separates cleanly


def starting_rows(no_and_yes: Tensor, states: Tensor, targets: Tensor) -> Tensor:
    """[levels, width]. An output matrix has no bias, so the direction that all states share stands in for one."""
    mean = states.mean(0)
    constant = mean / mean.square().sum()
    leaning = no_and_yes[1] - no_and_yes[0]
    leaning = leaning - (mean @ leaning) * constant
    leaning = leaning / (states @ leaning).square().mean().sqrt().clamp(min=0.1)
    places = torch.linspace(-1, 1, targets.shape[1])
    slope, cuts = torch.zeros((), requires_grad=True), torch.zeros_like(places, requires_grad=True)

    def rows() -> Tensor:
        return torch.outer(slope * places, leaning) + torch.outer(cuts, constant)

    def cost() -> Tensor:
        search.zero_grad()
        loss = functional.cross_entropy(states @ rows().T, targets, reduction="sum")
        loss = (loss + _DOUBT * (slope.square() + cuts.square().sum())) / len(states)
        loss.backward()
        return loss

    search = torch.optim.LBFGS([slope, cuts], max_iter=50, line_search_fn="strong_wolfe")
    search.step(cost)
    return rows().detach()
