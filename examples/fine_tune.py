"""Fine-tune a pretrained language model on a text with LoRA, and save it for `transformers`."""

import json
import shutil
from pathlib import Path

import hub
import numpy as np
from llama import DEFAULT, Llama

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import AdamW
from axgraph.training import ArrayIterator, NgraphArgparser, fit, load_weights, save_weights


def adapted_loss(model, text, following, rank, recompute=True):
    """The mean loss of each window, with adapters on all of the blocks' matrices; and those."""
    model(text)  # which makes the weights
    adapted = nn.LoRA(rank, alpha=2 * rank)(model)
    logits = model.logits(adapted(text, recompute=recompute))
    return ng.mean(ng.cross_entropy(logits, following, model.vocabulary), over="REC"), adapted


def windows(path, tokenizer, context):
    try:
        tokens = np.array(tokenizer.encode(Path(path).read_text("utf-8-sig")).ids, np.int32)
    except (OSError, UnicodeDecodeError) as error:
        raise SystemExit(f"error: {path} cannot be read as UTF-8 text: {error}") from None
    if (context := min(context, len(tokens) - 1)) < 1:
        raise SystemExit(f"error: {path} has fewer than two tokens")
    starts = np.minimum(np.arange(0, len(tokens) - 1, context), len(tokens) - 1 - context)
    places = starts[:, None] + np.arange(context)
    return {"text": tokens[places], "following": tokens[places + 1]}


def main(argv=None):
    defaults = {"batch_size": 1, "num_iterations": 200, "iter_interval": 20}
    parser = NgraphArgparser(description=__doc__, default_overrides=defaults)
    parser.add_argument("text", help="a UTF-8 file")
    parser.add_argument("--model", default=DEFAULT, help="a name on Hugging Face, or a folder")
    parser.add_argument("--out", type=Path, default="tuned", help="folder for the result")
    parser.add_argument("--context", type=int, default=256, help="tokens in a window")
    parser.add_argument("--rank", type=int, default=8, help="of the adapters")
    parser.add_argument("--accumulate", type=int, default=4, help="batches for each update")
    parser.add_argument("--rate", type=float, default=1e-3, help="the highest learning rate")
    args = parser.parse_args(argv)

    files = hub.TEXT_FILES
    folder = hub.folder_of(args.model, *files, optional=hub.MORE_TEXT_FILES)
    if args.out.resolve() == folder.resolve():
        parser.error("--out would overwrite the model")
    config, data = (
        hub.read_json(folder / files[0]),
        windows(args.text, hub.tokenizer_in(folder), args.context),
    )

    model = Llama(config)
    axes = ng.make_axes({"N": None, "REC": data["text"].shape[1]})
    inputs = {key: ng.placeholder(axes, np.int32) for key in data}
    loss, adapted = adapted_loss(model, *inputs.values(), args.rank)
    updates = max(args.num_iterations // args.accumulate, 1)
    rate = {"name": "cosine", "base_lr": args.rate, "max_iter": updates, "warmup": updates // 10}

    with ngt.make_transformer() as transformer:
        try:
            load_weights(transformer, folder, model.mapping())
        except ValueError as error:
            raise SystemExit(f"error: {error}") from None
        history = fit(
            transformer,
            inputs,
            loss,
            AdamW(rate, clip_norm=1, accumulate=args.accumulate),
            ArrayIterator(data, min(args.batch_size, len(data["text"])), shuffle=True),
            steps=args.num_iterations,
            checkpoint=args.save_path,
            checkpoint_every=args.save_path and 10 * args.iter_interval,
            log=args.output_file,
            log_every=args.iter_interval,
            progress=args.progress_bar,
        )
        transformer.computation(adapted.merge())()
        save_weights(transformer, args.out / "model.safetensors", model.mapping(saving=True))

    config.pop("torch_dtype", None)
    (args.out / files[0]).write_text(json.dumps({**config, "dtype": "float32"}, indent=2))
    for name in (*files[1:], *hub.MORE_TEXT_FILES):
        if (folder / name).is_file():
            shutil.copyfile(folder / name, args.out / name)
    if losses := [record["train/loss"] for record in history.records]:
        print(f"loss from {losses[0]:.3f} to {losses[-1]:.3f}; saved in {args.out}")


if __name__ == "__main__":
    main()
