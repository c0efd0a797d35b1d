"""The command-line options that training scripts share."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import axgraph.transformers as ngt
from axgraph.transformers.backend import PRECISIONS
from axgraph.transformers.factory import TransformerFactory

_FLEX_SWITCHES = {
    "fixed_point": "give every tensor one fixed scale",
    "flex_verbose": "log each change of a scale",
    "collect_flex_data": "record scales, maxima and overflows",
}


def _whole(least: int, most: int | None = None) -> Callable[[str], int]:
    def integer(text: str) -> int:
        value = int(text)
        if value < least or (most is not None and value > most):
            end = "up" if most is None else f"to {most}"
            raise argparse.ArgumentTypeError(f"must be from {least} {end}, not {value}")
        return value

    return integer


class NgraphArgparser(argparse.ArgumentParser):
    """An `ArgumentParser` with the usual options of a training script.

    `parse_args` chooses what `make_transformer` will make, and seeds it and NumPy if `-r` is given.
    `default_overrides` maps long option names, such as "epochs", to other defaults.
    """

    def __init__(
        self, *args: Any, default_overrides: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        kwargs.setdefault("formatter_class", argparse.ArgumentDefaultsHelpFormatter)
        super().__init__(*args, **kwargs)

        add = self.add_argument_group("running").add_argument
        add("-b", "--backend", default="cpu", choices=ngt.transformer_choices(), help="transformer")
        add("-i", "--device_id", type=_whole(0), help="which GPU to use")
        add("-r", "--rng_seed", type=_whole(0, 2**32 - 1), help="seed, for a run that repeats")
        add("-v", "--verbose", action="count", default=1, help="how much the script should print")
        add("--no_progress_bar", action="store_true", help="show no progress bar")

        add = self.add_argument_group("training").add_argument
        add("-z", "--batch_size", type=_whole(1), default=128, help="samples in a batch")
        add("-e", "--epochs", type=_whole(0), default=10, help="passes over the data")
        add("-t", "--num_iterations", type=_whole(0), default=2000, help="steps, if not by epochs")
        add("--iter_interval", type=_whole(1), default=200, help="steps between reports")

        add = self.add_argument_group("files").add_argument
        add("-w", "--data_dir", help="folder of the data")
        add("-o", "--output_file", help="log to write")
        add("-s", "--save_path", help="checkpoint to write, and to resume from")

        add = self.add_argument_group("with -b flex").add_argument
        for name, meaning in _FLEX_SWITCHES.items():
            add(f"--{name}", action="store_true", help=meaning)
        self.add_argument(
            "--join_timeout", type=float, default=600, help="seconds for -b hetr's ranks to start"
        )
        self.set_defaults(**(default_overrides or {}))
        self._has_our_precision = False

    def _offer_precision(self) -> None:
        """As late as can be, since a script's own option of that name takes its place."""
        dests = {action.dest for action in self._actions}
        if "precision" not in dests and "--precision" not in self._option_string_actions:
            default = self.get_default("precision") or PRECISIONS[0]
            meaning = "of the factors of products, with -b cpu, gpu or hetr"
            self.add_argument("--precision", choices=PRECISIONS, default=default, help=meaning)
            self._has_our_precision = True

    def format_help(self) -> str:
        """The text of `--help`."""
        self._offer_precision()
        return super().format_help()

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """As `ArgumentParser`'s. Unlike `parse_args`, it chooses no transformer."""
        self._offer_precision()
        return super().parse_known_args(args, namespace)

    def parse_args(self, args: Any = None, namespace: Any = None, gen_be: bool = True) -> Any:
        """The options, with `progress_bar` added. `gen_be`, from older programs, is ignored."""
        options = super().parse_args(args, namespace)
        options.progress_bar = not options.no_progress_bar
        if options.rng_seed is not None:
            np.random.seed(options.rng_seed)
        if options.backend == "hetr":  # before the script draws any data or weights
            from axgraph.transformers.hetr import job

            job.current(options.join_timeout).share_seeds()
        self.make_and_set_transformer_factory(options)
        factory = ngt.get_transformer_factory()
        if self._has_our_precision and options.precision != PRECISIONS[0]:
            if options.backend not in ("cpu", "gpu", "hetr"):
                self.error(f"--precision {options.precision} needs -b cpu, gpu or hetr")
            if isinstance(factory, TransformerFactory):
                factory.options.setdefault("precision", options.precision)
        return options

    @staticmethod
    def make_and_set_transformer_factory(args: argparse.Namespace) -> None:
        """Select the transformer that `args` describe. A subclass may override this."""
        names = ["rng_seed"]
        if args.backend == "gpu":
            names.append("device_id")
        elif args.backend in ("flex", "flexgpu"):
            names += _FLEX_SWITCHES
        given = {name: value for name in names if (value := getattr(args, name, None)) is not None}
        ngt.set_transformer_factory(ngt.make_transformer_factory(args.backend, **given))


def fit_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `fit` that `-e`, `-s`, `-o`, `--iter_interval` and the bar's switch set."""
    return {
        "epochs": args.epochs,
        "checkpoint": args.save_path,
        "log": args.output_file,
        "log_every": args.iter_interval,
        "progress": args.progress_bar,
    }
