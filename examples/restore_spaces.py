"""Put the spaces back into sentences, each at its own length, with a bidirectional GRU."""

import re
from collections import defaultdict
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import Adam
from axgraph.training import NgraphArgparser

LETTERS = 26
HELD_OUT = 10  # one sentence in so many


def sentences_of(path):
    """Each as a list of lower-case words. By default the text is Python's own help on itself."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig") if path else " ".join(topics.values())
    except (OSError, UnicodeDecodeError) as error:
        raise SystemExit(f"error: cannot read {path} as UTF-8 text: {error}") from None
    found = (tuple(re.findall("[a-z]+", part.lower())) for part in re.split(r"[.!?]\s", text))
    kept = list(dict.fromkeys(words for words in found if 3 <= len(words) <= 60))
    if len(kept) < HELD_OUT:
        raise SystemExit(f"error: {path} has {len(kept)} sentences, but {HELD_OUT} are needed")
    return kept


def encoded(words):
    """The letters' codes, and whether a word ends at each."""
    letters = np.frombuffer("".join(words).encode(), np.uint8) - ord("a")
    ends = np.zeros(len(letters), np.float32)
    ends[np.cumsum([len(word) for word in words]) - 1] = 1
    return letters.astype(np.int32), ends


def batches_of(sentences, size):
    """Sentences share a batch only if they are equally long, so nothing is padded."""
    by_length = defaultdict(list)
    for letters, ends in map(encoded, sentences):
        by_length[len(letters)].append((letters, ends))
    parts = (
        group[k : k + size] for group in by_length.values() for k in range(0, len(group), size)
    )
    return [[np.stack(column) for column in zip(*part, strict=True)] for part in parts]


def main(argv=None):
    parser = NgraphArgparser(description=__doc__, default_overrides={"batch_size": 16, "epochs": 4})
    parser.add_argument("text_file", nargs="?", help="in the letters a to z; others are left out")
    args = parser.parse_args(argv)
    sentences = sentences_of(args.text_file)
    test = sentences[::HELD_OUT]
    batches = batches_of((s for k, s in enumerate(sentences) if k % HELD_OUT), args.batch_size)

    N, REC = ng.make_axes({"N": None, "REC": None})
    letters, ends = ng.placeholder([N, REC], np.int32), ng.placeholder([N, REC])
    model = nn.Sequential(
        [
            nn.LookupTable(LETTERS, ng.make_axis(32, "F"), nn.GaussianInit(std=1.0)),
            nn.BiRNN(ng.make_axis(96, "hidden"), layer=nn.GRU, concat_out=True, reset_cells=True),
            nn.Affine(axes=()),
        ]
    )
    logits = ng.axes_with_order(model(letters), [N, REC])
    loss = ng.mean(ng.softplus(logits) - logits * ends, out_axes=())

    with ngt.make_transformer() as transformer:
        train = transformer.computation([loss, Adam(3e-3)(loss)], letters, ends)
        predict = transformer.computation(logits, letters)
        for epoch in range(args.epochs):
            losses = [train(*batches[k])[0] for k in np.random.permutation(len(batches))]
            print(f"epoch {epoch + 1}: loss {np.mean(losses):.3f}")
        right = [(predict(x) > 0) == y for x, y in batches_of(test, args.batch_size)]
        codes, _ = encoded(test[len(test) // 2])
        spaces = predict([codes])[0] > 0
    accuracy = np.concatenate(right, axis=None).mean()
    print(
        "".join(
            chr(ord("a") + code) + " " * space
            for code, space in zip(codes, spaces.tolist(), strict=True)
        )
    )
    shapes = len({x.shape for x, _ in batches})
    print(f"{shapes} shapes of batch took {train.plan_count} plans; test accuracy {accuracy:.3f}")
    return accuracy, shapes, train.plan_count


if __name__ == "__main__":
    main()
