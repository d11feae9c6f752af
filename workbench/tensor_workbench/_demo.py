"""`tensor-workbench demo`: train a character model on Python's help text, and write one step's trace as a page."""

from __future__ import annotations

import argparse
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import trange

import tensor_workbench as wb
import tensor_workbench.nn.functional as F
from tensor_workbench import nn

from ._base.location import treat_as_user
from ._traces import formats

CONTEXT, WIDTH, HIDDEN, BATCH = 10, 16, 256, 128

treat_as_user(__file__)


class CharacterModel(nn.Module):
    """Predicts a character from the few before it."""

    def __init__(self, alphabet: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(alphabet, WIDTH)
        self.hidden = nn.Linear(CONTEXT * WIDTH, HIDDEN)
        self.norm = nn.LayerNorm(HIDDEN)
        self.head = nn.Linear(HIDDEN, alphabet)

    def forward(self, characters: wb.Tensor) -> wb.Tensor:
        x = self.embed(characters).flatten(1)
        x = F.gelu(self.norm(self.hidden(x)))
        return self.head(x)


def train_step(model: nn.Module, optimizer: wb.optim.Optimizer, context: wb.Tensor, target: wb.Tensor) -> float:
    logits = model(context)
    loss = F.cross_entropy(logits, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return float(loss.item())


def write(model: nn.Module, start: Sequence[int], length: int) -> list[int]:
    written = list(start)
    with wb.no_grad():
        for _ in range(length):
            logits = model(wb.tensor([written[-CONTEXT:]]))[0]
            # Adding Gumbel noise makes the largest logit a sample.
            written.append(int((logits / 0.6 - (-wb.rand_like(logits).log()).log()).argmax()))
    return written


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("tensor-workbench demo", description=__doc__.partition(": ")[2])
    parser.add_argument("--steps", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("-o", "--output", type=Path, default="demo-trace.html", help="default: %(default)s")
    options = parser.parse_args(argv)
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        formats.check_destination(options.output)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    text = re.sub(r"[\s*=+|-]+", " ", " ".join(topics.values()))
    alphabet, codes = np.unique(list(text), return_inverse=True)
    windows = np.lib.stride_tricks.sliding_window_view(codes, CONTEXT + 1)
    training, held_out = np.split(windows, [len(windows) * 19 // 20])
    random = np.random.default_rng(0)

    def batch(source: np.ndarray, size: int) -> tuple[wb.Tensor, wb.Tensor]:
        rows = wb.tensor(source[random.integers(len(source), size=size)])
        return rows[:, :-1], rows[:, -1]

    wb.manual_seed(0)
    model = CharacterModel(len(alphabet))
    optimizer = wb.optim.AdamW(model.parameters(), lr=4e-3)
    print(f"Training on {len(text):,} characters of Python's help text.")
    with trange(options.steps, unit="step") as progress:
        for step in progress:
            optimizer.param_groups[0]["lr"] = 4e-3 * (1 - step / options.steps)
            progress.set_postfix(loss=f"{train_step(model, optimizer, *batch(training, BATCH)):.2f}", refresh=False)

    context, target = batch(held_out, 2048)
    with wb.no_grad():
        loss = F.cross_entropy(model(context), target).item()
    print(f"Held-out loss: {loss:.2f}, where guessing scores {np.log(len(alphabet)):.2f}. The model writes:\n")
    written = "".join(alphabet[write(model, codes[:CONTEXT].tolist(), 280)])
    print(textwrap.fill(written, 100, initial_indent="    ", subsequent_indent="    "), end="\n\n")

    context, target = batch(training, BATCH)
    with wb.trace(title="One training step") as trace:
        train_step(model, optimizer, context, target)
    trace.save(options.output)
    print(f"{str(trace).splitlines()[0]}\nOpen {options.output.resolve()} in a browser to see that step.")
    return 0
