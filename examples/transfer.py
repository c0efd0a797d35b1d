"""Teach a pretrained ResNet-18 your classes: first a new head on a frozen trunk, then all of it.

The images lie in one folder for each class. A fifth of them are held out.
"""

from pathlib import Path

import hub
import numpy as np
from PIL import Image, ImageOps

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import AdamW
from axgraph.training import ArrayIterator, NgraphArgparser, fit, load_weights, save_checkpoint


class ResNet(nn.Sequential):
    """From images to one vector for each. `width` is the first stage's number of channels."""

    def __init__(self, width=64):
        self.units = {}
        layers = [self.unit("conv1", "bn1", 7, width, 2), ng.relu, nn.Pooling((3, 3), 2, 1)]
        for stage, block in np.ndindex(4, 2):
            at, channels, stride = (
                f"layer{stage + 1}.{block}.",
                width << stage,
                1 + (stage > 0 == block),
            )
            main = [self.unit(at + "conv1", at + "bn1", 3, channels, stride), ng.relu]
            main.append(self.unit(at + "conv2", at + "bn2", 3, channels, 1))
            side = (
                self.unit(at + "downsample.0", at + "downsample.1", 1, channels, 2)
                if stride > 1
                else None
            )
            layers += [nn.ResidualModule(main, side), ng.relu]
        super().__init__([*layers, lambda x: ng.mean(x, over=["H", "W"])], name="trunk")

    def unit(self, conv, norm, size, channels, stride):
        options = {"batch_norm": nn.BatchNorm(eps=1e-5), "name": conv}
        self.units[conv, norm] = nn.Convolution(
            (size, size, channels), 0, stride, size // 2, **options
        )
        return self.units[conv, norm]

    def mapping(self):
        found = {}
        for (conv, norm), unit in self.units.items():
            found[f"{conv}.weight"], bn = (unit.conv.W, "K~ C H W"), unit.batch_norm
            parts = {
                "weight": bn.gamma,
                "bias": bn.beta,
                "running_mean": bn.gmean,
                "running_var": bn.gvar,
            }
            found |= {f"{norm}.{key}": (op, "C") for key, op in parts.items()}
        return found


def read_images(folder, side):
    """Each image's middle square, upright and in RGB; its class's number; and the classes."""
    classes = sorted(x for x in Path(folder).glob("[!.]*") if x.is_dir())
    images, labels = [], []
    for label, path in (
        (k, x) for k, own in enumerate(classes) for x in sorted(own.rglob("[!.]*"))
    ):
        if path.suffix.lower() not in Image.registered_extensions():
            continue
        try:
            with Image.open(path) as image:
                upright = ImageOps.exif_transpose(image).convert("RGB")
        except OSError as error:
            raise SystemExit(f"error: {path} cannot be read: {error}") from None
        images.append(np.asarray(ImageOps.fit(upright, (side, side))))
        labels.append(label)
    if len(set(labels)) < 2 or len(labels) < 5:
        raise SystemExit(f"error: {folder} needs five images or more, in two folders or more")
    return np.array(images), np.array(labels), [x.name for x in classes]


def main(argv=None):
    parser = NgraphArgparser(description=__doc__, default_overrides={"batch_size": 16, "epochs": 3})
    parser.add_argument("images", help="a folder with a folder of images for each class")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name, or a folder")
    parser.add_argument("--side", type=int, default=224, help="pixels that images are scaled to")
    args = parser.parse_args(argv)
    images, labels, classes = read_images(args.images, args.side)
    folder = hub.folder_of(args.model, "config.json")
    config = hub.read_json(folder / "config.json")
    if config.get("architecture") != "resnet18":
        raise SystemExit(f"error: {args.model} is no resnet18 of timm's")

    def batches(rows, shuffle):
        arrays = {"image": images[rows], "label": labels[rows]}
        return ArrayIterator(arrays, min(args.batch_size, len(rows)), shuffle=shuffle)

    test, train = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 5])
    N, H, W, C, Y = ng.make_axes(
        {"N": None, "H": args.side, "W": args.side, "C": 3, "Y": len(classes)}
    )
    inputs = {"image": ng.placeholder([N, H, W, C], np.uint8), "label": ng.placeholder(N, np.int32)}
    mean, std = (ng.constant(config["pretrained_cfg"][key], C) for key in ("mean", "std"))
    trunk, head = ResNet(config["num_features"] // 8), nn.Affine(0, axes=Y, name="head")
    # The batch norms keep their pretrained statistics, which small batches would only disturb.
    logits = head(trunk((inputs["image"] / 255 - mean) / std, training=False))
    loss = ng.cross_entropy(logits, inputs["label"], Y)

    trunk.freeze()
    head_alone = AdamW(1e-2)(loss)
    trunk.unfreeze()
    groups = [
        {"variables": trunk, "learning_rate": 2e-5},
        {"variables": lambda w: len(w.axes) == 1, "wdecay": 0},
    ]
    everything = AdamW(1e-3, groups=groups)(loss)

    with ngt.make_transformer() as transformer:
        try:
            load_weights(transformer, folder, trunk.mapping())
        except ValueError as error:
            raise SystemExit(f"error: {error}") from None
        for name, update in ("the head", head_alone), ("all weights", everything):
            options = {
                "epochs": args.epochs,
                "progress": args.progress_bar,
                "eval_data": batches(test, False),
            }
            metrics = {"accuracy": ng.accuracy(logits, inputs["label"])}
            history = fit(
                transformer, inputs, loss, update, batches(train, True), metrics=metrics, **options
            )
            print(f"held-out accuracy after training {name}: {history.metrics['accuracy']:.3f}")
        if args.save_path:
            save_checkpoint(transformer, args.save_path, {"classes": classes})


if __name__ == "__main__":
    main()
