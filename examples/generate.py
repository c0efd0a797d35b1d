"""Answer a prompt with a pretrained language model, a token at a time, as it is written."""

import itertools

import hub
import numpy as np
from chat import as_chat
from llama import DEFAULT, Llama

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.extras import require
from axgraph.training import NgraphArgparser, load_weights


def sampled(logits, axis, top_k, temperature):
    if top_k == 1 or temperature == 0:
        return ng.argmax(logits, over=axis)
    best, tokens = ng.top_k(logits, axis, min(top_k, axis.length))
    return ng.take(tokens, ng.random.categorical(best / temperature, axis), axis)


class Generator:
    """Holds a model whose cache has room for `length` tokens."""

    def __init__(self, transformer, folder, length, top_k=1, temperature=1.0):
        self.config, self.length = hub.read_json(folder / "config.json"), length
        model = Llama(self.config)
        tokens, position = ng.placeholder({"REC": None}, np.int32), ng.placeholder((), np.int32)
        states = model(tokens, nn.KVCache(length), position)
        logits = model.logits(states[{"REC": -1}])
        results = sampled(logits, model.vocabulary, top_k, temperature), logits
        self.step = transformer.computation(results, tokens, position)
        load_weights(transformer, folder, model.mapping())

    def __call__(self, prompt):
        """The tokens that follow: the prompt takes one call, and then each token does."""
        tokens, position = np.array(prompt, np.int32), 0
        while position + len(tokens) <= self.length:
            token, _ = self.step(tokens, np.array(position, np.int32))
            yield int(token)
            tokens, position = np.reshape(token, 1), position + len(tokens)


def main(argv=None):
    parser = NgraphArgparser(description=__doc__, default_overrides={"num_iterations": 200})
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default=DEFAULT, help="a name on Hugging Face, or a folder")
    parser.add_argument("--top_k", type=int, default=40, help="tokens to draw from; 1 is greedy")
    parser.add_argument("--temperature", type=float, default=0.6, help="divides the logits")
    parser.add_argument("--raw", action="store_true", help="continue the text, and do not chat")
    args = parser.parse_args(argv)
    if args.top_k < 1 or not args.temperature >= 0:
        parser.error("--top_k must be at least 1, and --temperature at least 0")

    folder = hub.folder_of(args.model, *hub.TEXT_FILES, optional=hub.MORE_TEXT_FILES)
    tokenizer, chat = hub.tokenizer_in(folder), None if args.raw else as_chat(folder, args.prompt)
    prompt = tokenizer.encode(chat or args.prompt, add_special_tokens=not chat).ids
    if not prompt:
        parser.error("the prompt has no tokens")
    stream = require("tokenizers.decoders", "pretrained", "Joining tokens").DecodeStream(
        skip_special_tokens=True
    )

    with ngt.make_transformer() as transformer:
        length = len(prompt) + args.num_iterations
        try:
            generator = Generator(transformer, folder, length, args.top_k, args.temperature)
        except ValueError as error:
            raise SystemExit(f"error: {error}") from None
        settings = generator.config | hub.settings_in(folder / "generation_config.json")
        for token in itertools.islice(generator(prompt), args.num_iterations):
            if token in np.ravel(settings.get("eos_token_id")):
                break
            print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
