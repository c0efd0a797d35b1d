import numpy as np
import pytest

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.training import NgraphArgparser


def test_defaults():
    unset = dict.fromkeys(["rng_seed", "device_id", "data_dir", "output_file", "save_path"])
    off = dict.fromkeys(["no_progress_bar", "fixed_point", "flex_verbose", "collect_flex_data"], 0)
    assert vars(NgraphArgparser().parse_args([], gen_be=False)) == unset | off | {
        "backend": "cpu",
        "precision": "float32",
        "batch_size": 128,
        "num_iterations": 2000,
        "iter_interval": 200,
        "epochs": 10,
        "verbose": 1,
        "join_timeout": 600,
        "progress_bar": True,
    }
    parser = NgraphArgparser(default_overrides={"epochs": 3, "batch_size": 4})
    args = parser.parse_args(["-z", "5", "-vv", "--no_progress_bar"])
    assert (args.epochs, args.batch_size, args.verbose, args.progress_bar) == (3, 5, 3, False)
    assert "--save_path" in parser.format_help()


def test_the_seed_governs_numpy_and_the_transformer():
    def draws(seed):
        NgraphArgparser().parse_args(["-b", "numpy", "-r", str(seed), "--fixed_point"])
        transformer = ngt.make_transformer()
        assert transformer.transformer_name == "numpy"
        return np.random.rand(), float(transformer.computation(ng.uniform(()))())

    assert draws(0) == draws(0)
    assert not set(draws(0)) & set(draws(1))


def test_flex_gets_its_switches():
    NgraphArgparser().parse_args(["-b", "flexgpu", "--fixed_point"])
    with ngt.make_transformer() as transformer:
        assert transformer.fixed_point and not transformer.flex_verbose


def test_a_subclass_chooses_the_transformer():
    class Parser(NgraphArgparser):
        @staticmethod
        def make_and_set_transformer_factory(args):
            args.chosen = args.backend

    before = ngt.get_transformer_factory()
    assert Parser().parse_args(["-b", "numpy"]).chosen == "numpy"
    assert ngt.get_transformer_factory() is before


@pytest.mark.parametrize("words", [["-b", "tpu"], ["-z", "0"], ["-r", "-1"], ["-e", "x"]])
def test_bad_values_are_usage_errors(words, capsys):
    with pytest.raises(SystemExit):
        NgraphArgparser().parse_args(words)
    assert f"argument {words[0]}" in capsys.readouterr().err
