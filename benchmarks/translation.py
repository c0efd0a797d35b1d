"""T5 with four beams beside `transformers` on PyTorch, in float32: the same text, and the speed.

Needs the extra `bench`. The model is downloaded on first use.
"""

import statistics
import sys
from pathlib import Path

import torch
import transformers
from timing import interleaved

from axgraph.transformers import allocate_transformer

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import hub
from t5 import DEFAULT
from translate import Translator

TEXTS = [
    "German: The house is wonderful.",
    "French: We walked along the river until the sun went down, and then took the train home.",
    "Romanian: The committee will publish its report on the water supply next spring, once all "
    "the towns have answered its questions and the engineers have checked their figures.",
]


def main():
    folder = hub.folder_of(DEFAULT, "config.json", "tokenizer.json")
    ours = Translator(allocate_transformer("cpu"), folder, beams=4, length=64)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)

    def theirs(prompt):
        return model.generate(torch.tensor([prompt]), num_beams=4, max_new_tokens=64)[
            0, 1:
        ].tolist()

    for text in TEXTS:
        prompt = hub.tokenizer_in(folder).encode(f"translate English to {text}").ids
        if (tokens := ours(prompt)) != theirs(prompt):
            sys.exit(f"the translations of {text!r} differ")
        times = interleaved([(ours, [(prompt,)]), (theirs, [(prompt,)])], 3, pause=0.15)
        a, b = map(statistics.median, times)
        sizes = f"{len(prompt)} tokens to {len(tokens)}"
        print(f"{sizes}: {a * 1e3:.0f} ms, transformers {b * 1e3:.0f} ms, {b / a:.2f}×")


if __name__ == "__main__":
    main()
