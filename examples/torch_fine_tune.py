"""Fine-tune a pretrained sentence encoder of PyTorch's on pairs of texts, with `compile_step`."""

import argparse
import csv
import random
import time
from pathlib import Path

from axgraph.extras import require
from axgraph.frontends.torch import compile_step

torch = require("torch", "torch", "This example")
transformers = require("transformers", "torch-examples", "This example")

TEMPERATURE = 0.05
MOST_TOKENS = 128


def embedded(model, tokens):
    """For each text, the sum of its tokens' states, scaled to length 1."""
    states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
    return torch.nn.functional.normalize(states.sum(1), dim=1)


def matching(model, tokens):
    """The loss and the accuracy with which each first text finds its partner among the second."""
    first, second = embedded(model, tokens).chunk(2)
    scores, partners = first @ second.T / TEMPERATURE, torch.arange(len(first))
    loss = torch.nn.functional.cross_entropy(scores, partners)
    return loss, (scores.argmax(1) == partners).float().mean()


def read_pairs(path):
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.reader(file) if row]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise SystemExit(f"error: {path} cannot be read as CSV in UTF-8: {error}") from None
    if len(rows) < 2 or any(len(row) != 2 for row in rows):
        raise SystemExit(f"error: {path} must have two columns, and at least two rows")
    return rows


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="a CSV file, such as of questions and answers")
    where = "a name on Hugging Face, or a folder"
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help=where)
    parser.add_argument("--out", type=Path, default="tuned", help="folder for the result")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=16, help="pairs in a batch")
    parser.add_argument("--rate", type=float, default=5e-5, help="the first learning rate")
    args = parser.parse_args(argv)
    if args.out.resolve() == Path(args.model).resolve():
        parser.error("--out would overwrite the model")

    pairs = read_pairs(args.pairs)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModel.from_pretrained(args.model).train()
    optimizer = torch.optim.AdamW(model.parameters(), args.rate)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, args.steps)
    step = compile_step(lambda tokens: matching(model, tokens), optimizer, clip_norm=1)

    for number in range(1, args.steps + 1):
        first, second = zip(*random.sample(pairs, min(args.batch_size, len(pairs))), strict=True)
        options = {"padding": True, "truncation": True, "max_length": MOST_TOKENS}
        tokens = dict(tokenizer([*first, *second], return_tensors="pt", **options))
        began = time.perf_counter()
        loss, accuracy = step(tokens)  # each batch has its own length
        scheduler.step()
        if number == 1 or number % 10 == 0:
            took = time.perf_counter() - began
            print(f"step {number}: loss {loss:.3f}, accuracy {accuracy:.2f}, {took:.2f} s")

    model.save_pretrained(args.out)  # the model's own tensors have been trained
    tokenizer.save_pretrained(args.out)


if __name__ == "__main__":
    main()
