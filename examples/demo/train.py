"""Trains the LSTM that demo.py runs, and writes it to adder.onnx.

The model adds two numbers as a person does: digit by digit from the right, remembering the carry.
It only ever sees numbers of 12 digits. Training needs the dependency group test-full, and
takes seconds on one core.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

STEPS = 1200
BATCH = 64
DIGITS = 12
WIDTH = 32


class Adder(nn.Module):
    """Takes the digits of two numbers, lowest first, and scores each digit of their sum."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(10, WIDTH // 2)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        states, _ = self.lstm(torch.cat([self.embedding(a), self.embedding(b)], dim=2))
        return self.head(states)


def examples(count: int, digits: int) -> tuple[Tensor, Tensor, Tensor]:
    """Digits of two numbers and of their sum."""
    a, b = torch.randint(10, (2, count, digits))
    # A column that adds up to 9 passes the carry on. Chance alone gives few long runs of them.
    b = torch.where(torch.rand(count, digits) < torch.rand(count, 1) ** 2, 9 - a, b)
    total = a + b
    for column in range(1, digits):
        total[:, column] += total[:, column - 1] // 10
    return a, b, total % 10


def train(model: Adder) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.03, total_steps=STEPS)
    for _ in range(STEPS):
        a, b, total = examples(BATCH, DIGITS)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(a, b).transpose(1, 2), total).backward()
        optimizer.step()
        schedule.step()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Adder()
    train(model)

    a, b, total = examples(200, 1000)
    with torch.no_grad():
        wrong = (model.eval()(a, b).argmax(dim=2) != total).sum()
    print(f"{wrong} of {total.numel()} digits are wrong in sums of 1000 digits")
    torch.onnx.export(
        model,
        (a[:1, :DIGITS], b[:1, :DIGITS]),
        Path(__file__).with_name("adder.onnx"),
        input_names=["a", "b"],
        output_names=["scores"],
        dynamic_axes={name: {0: "batch", 1: "digits"} for name in ["a", "b", "scores"]},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
