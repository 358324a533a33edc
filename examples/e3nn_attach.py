"""Attaches to an e3nn model whose target depends on one of its eight input vectors and on nothing else."""

import torch
from e3nn import o3
from torch import Tensor, nn

import gbias

FEATURES = o3.Irreps("8x0e + 8x1o + 8x2e")


class Quadratic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = o3.Linear(FEATURES, FEATURES)
        self.contract = o3.FullyConnectedTensorProduct(FEATURES, FEATURES, "0e")

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.mix(x)
        return self.contract(hidden, hidden).squeeze(-1)


def main() -> None:
    torch.manual_seed(0)
    model = Quadratic()
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    with gbias.attach(model, every=100) as probe:
        for _ in range(601):
            x = FEATURES.randn(64, -1)
            target = x[:, 8:11].square().sum(dim=1)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), target).backward()
            optimizer.step()
    for record in probe.history:
        print(f"step {record.step:3}: effective rank {record.summary().median:.1f}")
    print(f"\n{probe.history[-1]}")


if __name__ == "__main__":
    main()
