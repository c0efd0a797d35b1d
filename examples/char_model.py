"""Predict the next character of a UTF-8 text with an LSTM, a GRU or a transformer."""

from pathlib import Path

import numpy as np

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import AdamW
from axgraph.training import ArrayIterator, NgraphArgparser, fit, fit_options

CONTEXT = 64  # the characters that the model sees at a time
MOST_HELD_OUT = 100_000


class AddPositions(nn.Layer):
    """Adds a learnt vector for each time step."""

    @nn.SubGraph.scope_op_creation
    def __call__(self, x):
        if not self.initialized:
            self.W = ng.variable(x.axes.sample_axes(), initial_value=nn.GaussianInit(), name="W")
        return x + self.W


def transformer_block(features):
    wide = nn.Affine(axes=ng.make_axis(4 * features.length, "hidden"), activation=ng.relu)
    return [
        nn.ResidualModule([nn.LayerNorm(), nn.Attention(heads=4, causal=True)]),
        nn.ResidualModule([nn.LayerNorm(), wide, nn.Affine(axes=features)]),
    ]


def build_model(kind, characters):
    """A network from codes, on the axes N and REC, to logits on `characters` for the next ones."""
    features = ng.make_axis(64, "F")
    if kind == "transformer":
        body = [AddPositions(), *transformer_block(features), *transformer_block(features)]
        body.append(nn.LayerNorm())
    else:
        body = [{"lstm": nn.LSTM, "gru": nn.GRU}[kind](ng.make_axis(128, "hidden"))]
    embedding = nn.LookupTable(characters.length, features, nn.GaussianInit(std=0.1))
    return nn.Sequential([embedding, *body, nn.Affine(axes=characters)], name=kind)


def read_text(path):
    """The file's text, without any byte-order mark and with each line ended by a line feed."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SystemExit(f"error: cannot read {path} as UTF-8 text: {error}") from None
    if len(text) < (least := 10 * (CONTEXT + 1)):
        raise SystemExit(f"error: {path} has {len(text)} characters, but {least} are needed")
    return text


def windows(codes):
    """Back-to-back stretches of `codes`, and the same stretches one character later."""
    both = np.lib.stride_tricks.sliding_window_view(codes, CONTEXT + 1)[::CONTEXT]
    return {"text": both[:, :-1], "next": both[:, 1:]}


def bigram_bits(train, test, size):
    """Bits per character on `test` from counting, in `train`, what follows each character."""
    pairs, counts = np.unique(train["text"] * size + train["next"], return_counts=True)
    wanted = test["text"] * size + test["next"]
    found = np.searchsorted(pairs, wanted).clip(max=len(pairs) - 1)
    together = np.where(pairs[found] == wanted, counts[found], 0) + 0.1
    alone = np.bincount(train["text"].ravel(), minlength=size)[test["text"]] + 0.1 * size
    return -np.log2(together / alone).mean()


def sample(predict, start, length):
    """`length` codes, each drawn from what `predict` expects after those before it."""
    codes = list(start)
    for _ in range(length):
        logits = predict([codes[-CONTEXT:]])[:, 0]
        codes.append(np.argmax(logits / 0.7 + np.random.gumbel(size=len(logits))))
    return codes[len(start) :]


def main(argv=None):
    defaults = {"batch_size": 32, "num_iterations": 800, "epochs": None}
    parser = NgraphArgparser(description=__doc__, default_overrides=defaults)
    parser.add_argument("text_file", help="the last tenth, up to 100,000 characters, is held out")
    parser.add_argument("--model", choices=["lstm", "gru", "transformer"], default="lstm")
    parser.add_argument("--sample", type=int, default=300, help="characters to write at the end")
    args = parser.parse_args(argv)

    points = np.frombuffer(read_text(args.text_file).encode("utf-32-le"), "<u4")
    alphabet, codes = np.unique(points, return_inverse=True)
    cut = len(codes) - min(len(codes) // 10, MOST_HELD_OUT)
    train, test = windows(codes[:cut]), windows(codes[cut:])
    batches = ArrayIterator(train, min(args.batch_size, len(train["text"])), shuffle=True)

    N, REC, Y = ng.make_axes({"N": None, "REC": CONTEXT, "Y": len(alphabet)})
    inputs = {key: ng.placeholder([N, REC], np.int32) for key in train}
    logits = build_model(args.model, Y)(inputs["text"])
    bits = ng.cross_entropy(logits, inputs["next"], Y) / np.log(2)
    loss = ng.mean(bits, over=REC)

    steps = args.num_iterations if args.epochs is None else args.epochs * batches.nbatches
    rate = {"name": "cosine", "base_lr": 1e-2, "max_iter": max(steps, 1), "warmup": steps // 20}
    with ngt.make_transformer() as transformer:
        history = fit(
            transformer,
            inputs,
            loss,
            AdamW(rate, gradient_clip_value=1.0),
            batches,
            steps=steps,
            metrics={"bits": loss},
            eval_data=ArrayIterator(test, min(args.batch_size, len(test["text"]))),
            **fit_options(args),
        )
        predict = transformer.computation(logits[{REC: -1}], inputs["text"])
        written = "".join(map(chr, alphabet[sample(predict, test["text"][0], args.sample)]))
    result, baseline = history.metrics["bits"], bigram_bits(train, test, Y.length)
    if getattr(transformer, "rank", 0) == 0:  # under -b hetr, one process speaks for all
        print(f"{written}\n\ntest bits per character {result:.3f}, bigram baseline {baseline:.3f}")
    return result, baseline


if __name__ == "__main__":
    main()
