#!/usr/bin/env python3
"""Race the workloads at other sizes, and plot the speed-up over the fastest peer at each."""

import json
import sys
from pathlib import Path

import run

# The rates are those of the usual sizes, at which `linear` diverges on a few wide samples.
VARIANTS = {
    "linear": [dict(n=1, f=3), dict(n=1024), dict(n=337, f=333)],
    "mlp": [dict(n=1), dict(n=16), dict(n=1024), dict(n=19, h=333)],
    "wide": [dict(n=1), dict(n=16), dict(n=1024), dict(f=1001, h=1999)],
    "chain": [dict(n=1), dict(n=64), dict(n=1024, f=333)],
    "lenet": [dict(n=1), dict(n=16), dict(n=1024), dict(side=32, k1=6, k2=17)],
    "resblock": [dict(n=1), dict(n=256), dict(n=19, side=15, c=37), dict(side=7, c=256)],
    "lstm": [dict(n=1), dict(n=1024), dict(n=19, h=333), dict(n=8, t=1000)],
    "attention": [dict(n=1), dict(n=256), dict(n=2, t=1024), dict(t=37, heads=3, k=21, m=333)],
    "resnet": [dict(n=1), dict(n=13, side=28, c=19), dict(n=256, side=16, blocks=1)],
    "mobilenet": [dict(n=2), dict(n=7, side=45, c=19, wide=101)],
    "unet": [dict(n=1, side=128, c=8), dict(n=9, side=36, c=21)],
    "gpt": [
        dict(n=1),
        dict(n=5, t=100, heads=5, k=27, vocab=1001),
        dict(n=256, t=8, heads=2, k=48, layers=2, vocab=100),
        dict(n=2, t=256, heads=2, k=128, layers=2, vocab=16_000),
    ],
    "gpt_long": [dict(t=1500, heads=3, k=40), dict(n=2, t=1024, heads=8, k=16)],
    "ragged": [dict(n=1, lengths=20), dict(n=50, lengths=10, f=45, h=201)],
    "recommender": [dict(n=100), dict(n=10_000, f=37)],
    "graph": [dict(nodes=3000, edges=100_000, f=33), dict(nodes=100_000, edges=300_000, f=16)],
    "pinn": [dict(n=3001, h=75, layers=5)],
    "ode": [dict(n=256, t=30, f=7, h=100)],
    "decode": [dict(t=1000, heads=5, k=40, vocab=3001), dict(t=64, heads=8, k=96, vocab=30_000)],
}


def plot(results, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.5, 1 + 0.2 * len(results)), layout="constrained")
    labels = [
        f"{row['name']}  " + " ".join(f"{key}={value}" for key, value in row["sizes"].items())
        for row in results
    ]
    names = list(dict.fromkeys(row["name"] for row in results))
    colours = [["#2b6cb0", "#7fb2e5"][names.index(row["name"]) % 2] for row in results]
    bars = axes.barh(labels, [row["speed_up"] - 1 for row in results], left=1, color=colours)
    notes = [f"{row['speed_up']:.1f}× {row['peer']}" for row in results]
    axes.bar_label(bars, notes, padding=3, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xlim(0.7, 2.2 * max(row["speed_up"] for row in results))
    axes.set_xticks([1, 2, 3, 5, 10], ["1×", "2×", "3×", "5×", "10×"])
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.set_xlabel("the fastest peer's time for a training step, over axgraph's")
    axes.minorticks_off()
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = run.parser_for(__doc__)
    parser.add_argument("--results", type=Path, default=Path("sweep.json"), help="kept and resumed")
    parser.add_argument("--plot", default="sweep.png")
    args = parser.parse_args()
    kept = json.loads(args.results.read_text()) if args.results.exists() else []
    results, failures = [], []
    for name in run.chosen(parser, args.names, VARIANTS):
        for sizes in VARIANTS[name]:
            row = next((x for x in kept if (x["name"], x["sizes"]) == (name, sizes)), None)
            if row is None:
                try:
                    peer, speed_up = run.measure(name, sizes, args)
                except (RuntimeError, AssertionError) as error:
                    failures.append(f"{name} {sizes} has no result: {error}")
                    continue
                kept.append(row := dict(name=name, sizes=sizes, peer=peer, speed_up=speed_up))
                args.results.write_text(json.dumps(kept, indent=1))
            results.append(row)
    print()
    for row in results:
        print(f"{row['name']} {row['sizes']}: {row['speed_up']:.2f}x {row['peer']}")
    plot(results, args.plot)
    return "\n".join(failures) or min(row["speed_up"] for row in results) < args.at_least


if __name__ == "__main__":
    sys.exit(main())
