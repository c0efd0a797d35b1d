"""Import pretrained ONNX models, check them against ONNX Runtime, and time both.

    python benchmarks/onnx_models.py                      # all four,  with an empty kernel cache
    python benchmarks/onnx_models.py minilm --profile     # where one model's time goes

Needs the extra `onnx-bench`. The models are downloaded or exported on first use.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import platformdirs

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.frontends import onnx
from axgraph.optimizers import Adam

TOLERANCE = 1e-3
BATCH_SIZES = {"minilm": 8, "minilm_int8": 8, "resnet18": 1, "distilgpt2": 1}


def feeds_for(name, batch_size, tokens):
    rng = np.random.default_rng(0)
    if name == "resnet18":
        return {"image": rng.normal(size=(batch_size, 3, 224, 224)).astype(np.float32)}
    ids = rng.integers(1000, 20000, (batch_size, tokens))
    if name == "distilgpt2":
        return {"input_ids": ids}
    mask = np.arange(tokens) < rng.integers(tokens // 2, tokens + 1, (batch_size, 1))
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def latency(function, repeats):
    """The median time of a call, once the other runtime's threads have gone to sleep."""
    time.sleep(0.5)
    function()
    return statistics.median(timed(function)[1] for _ in range(repeats))


def compare(name, path, args):
    """Print one row of the table, and return whether the results agree."""
    feeds = feeds_for(name, args.batch_size or BATCH_SIZES[name], args.tokens)
    model, importing = timed(onnx.load, path)
    values = [feeds[key] for key in model.inputs]
    with ngt.allocate_transformer("cpu", threads=args.threads) as transformer:
        start = time.perf_counter()
        run = transformer.computation(list(model.outputs.values()), *model.inputs.values())
        results = run(*values)
        compiling = time.perf_counter() - start
        ours = latency(lambda: run(*values), args.repeats)
        if args.profile:
            print(run.profile(*values).table(args.profile))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    theirs = latency(lambda: session.run(None, feeds), args.repeats)
    error = max(np.abs(a - b).max() for a, b in zip(results, session.run(None, feeds), strict=True))
    shape = "×".join(map(str, values[0].shape))
    print(
        f"|{name}|{shape}|{importing:.1f} s|{compiling:.1f} s|{ours * 1e3:.1f} ms"
        f"|{theirs * 1e3:.1f} ms|{theirs / ours:.2f}×|{error:.1e}|",
        flush=True,
    )
    if name.endswith("int8"):  # a last bit can change how an activation is rounded to 8 bits
        return bool(
            np.corrcoef(results[0].ravel(), session.run(None, feeds)[0].ravel())[0, 1] > 0.99
        )
    return bool(error <= TOLERANCE)


def fine_tune(path, args):
    """Train all of MiniLM to give two groups of texts opposite scores. Whether the loss fell."""
    model = onnx.load(path)
    states = model.outputs["last_hidden_state"]
    batch, tokens, hidden = states.axes
    targets = ng.placeholder([batch])
    score = ng.dot(ng.mean(states, tokens), ng.constant(0.05, [hidden]) * ng.cos(ng.arange(hidden)))
    loss = ng.square(score - targets)
    feeds = feeds_for("minilm", 8, 16)
    values = [np.tile([1.0, -1.0], 4), *(feeds[key] for key in model.inputs)]
    with ngt.allocate_transformer("cpu", threads=args.threads) as transformer:
        results = [ng.mean(loss, out_axes=()), Adam(2e-5)(loss)]
        step = transformer.computation(results, targets, *model.inputs.values())
        losses = [float(step(*values)[0]) for _ in range(6)]
    print("\nMiniLM's loss under Adam:", " ".join(f"{loss:.4f}" for loss in losses))
    return losses[-1] < losses[0]


def model_file(name, folder):
    path = folder / f"{name}.onnx"
    if not path.exists():
        from onnx_sources import WRITERS

        folder.mkdir(parents=True, exist_ok=True)
        WRITERS[name](path)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(BATCH_SIZES)}; default: all")
    folder = platformdirs.user_cache_path("axgraph-models")
    parser.add_argument("--folder", type=Path, default=folder, help="where the models are kept")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--batch_size", type=int, help="default: 8 for minilm, otherwise 1")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--profile", type=int, nargs="?", const=25, help="show the slowest kernels")
    parser.add_argument("--no_fine_tuning", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.models) - set(BATCH_SIZES):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")

    paths = {name: model_file(name, args.folder) for name in args.models or BATCH_SIZES}
    print("|Model|Input|Import|First call|Latency|ONNX Runtime|Speed|Largest difference|")
    print("|-|-|-|-|-|-|-|-|")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["AXGRAPH_CACHE_DIR"] = cache
        passed = [compare(name, path, args) for name, path in paths.items()]
        if "minilm" in paths and not args.no_fine_tuning:
            passed.append(fine_tune(paths["minilm"], args))
    if not all(passed):
        sys.exit(f"A result differs by more than {TOLERANCE}, or the loss did not fall.")


if __name__ == "__main__":
    main()
