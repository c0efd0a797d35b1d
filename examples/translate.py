"""Translate a sentence with a pretrained T5, by beam search."""

import hub
import numpy as np
from t5 import DEFAULT, T5

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.training import NgraphArgparser, load_weights


class Translator:
    """Follows the `beams` likeliest texts at once, for up to `length` tokens."""

    def __init__(self, transformer, folder, beams=4, length=64):
        self.config, self.beams, self.length = hub.read_json(folder / "config.json"), beams, length
        model, cache = T5(self.config), nn.KVCache(length)
        prompt = ng.placeholder({"REC": None}, np.int32)
        source = ng.rename(
            model.encode(prompt), {"REC": ng.make_axis(name="source", recurrent=True)}
        )
        tokens, parents = (ng.placeholder({"N": beams}, np.int32) for _ in range(2))
        so_far, position = ng.placeholder({"N": beams}), ng.placeholder((), np.int32)
        last = ng.broadcast(tokens, {"N": beams, "REC": 1})
        logits = model.logits(last, source, cache, position)[{"REC": 0}]
        scores = ng.merge_axes(so_far + ng.log_softmax(logits, "V"), ["N", "V"], "choice")
        # Twice as many as there are beams, since each beam may end here.
        chosen = ng.top_k(scores, "choice", 2 * beams)
        reorder = cache.reorder(parents)
        best = [ng.sequential([reorder, x]) for x in chosen]
        # The decoder sees the source only through these, which each step is fed.
        seen = [x for block in model.decoder.blocks for x in block.source_keys_and_values()]
        self.encode = transformer.computation(seen, prompt)
        self.step = transformer.computation(best, *seen, tokens, parents, so_far, position)
        load_weights(transformer, folder, model.mapping())

    def __call__(self, prompt):
        """The tokens of the ended text whose mean log-probability is highest."""
        source, beams, ended = self.encode(prompt), self.beams, []
        texts = np.full((beams, 1), self.config["decoder_start_token_id"])
        parents, so_far = np.arange(beams), np.where(np.arange(beams), -1e9, 0)
        for count in range(1, self.length + 1):
            scores, choices = self.step(*source, texts[:, -1], parents, so_far, count - 1)
            parents, tokens = np.divmod(choices, self.config["vocab_size"])
            texts = np.column_stack([texts[parents], tokens])
            ends = (tokens == self.config["eos_token_id"]) | (count == self.length)
            ended += [(scores[k] / count, texts[k, 1:].tolist()) for k in range(beams) if ends[k]]
            ended = sorted(ended, reverse=True)[:beams]
            parents, texts, so_far = (x[~ends][:beams] for x in (parents, texts, scores))
            if ends.all() or (len(ended) == beams and so_far[0] / count <= ended[-1][0]):
                break
        return ended[0][1]


def main(argv=None):
    parser = NgraphArgparser(description=__doc__, default_overrides={"num_iterations": 64})
    parser.add_argument("text", nargs="?", default="The house is wonderful.")
    parser.add_argument("--to", default="German", choices=["German", "French", "Romanian"])
    parser.add_argument("--model", default=DEFAULT, help="a name on Hugging Face, or a folder")
    parser.add_argument("--beams", type=int, default=4)
    args = parser.parse_args(argv)
    if args.beams < 1 or args.num_iterations < 1:
        parser.error("--beams and -t must be at least 1")

    folder = hub.folder_of(args.model, "config.json", "tokenizer.json")
    tokenizer = hub.tokenizer_in(folder)
    prompt = tokenizer.encode(f"translate English to {args.to}: {args.text}").ids
    with ngt.make_transformer() as transformer:
        try:
            translator = Translator(transformer, folder, args.beams, args.num_iterations)
        except ValueError as error:
            raise SystemExit(f"error: {error}") from None
        tokens = translator(prompt)
    print(tokenizer.decode(tokens))
    if tokens[-1] != translator.config["eos_token_id"]:
        raise SystemExit(f"error: the text was cut off at {len(tokens)} tokens; raise -t")


if __name__ == "__main__":
    main()
