"""Each of these checks itself against a known answer, and exits with an error if that fails."""

import pytest
from scripts import run_example

SMALL = {
    "gaussian_process": ("--points", 200),
    "hamiltonian_monte_carlo": ("-t", 100),
    "spectral_burgers": ("--points", 64, "-t", 100),
    "ode_fit": ("--subjects", 12),
    "nuts": ("-t", 500),
    "graph_attention": ("--nodes", 600, "-t", 60),
    "ensemble_and_clipping": ("-t", 600),
}


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.slow
def test_it_finds_the_answer_and_draws_it(name, tmp_path):
    assert run_example(name, "-r", 0, "--plot", tmp_path / "plot.png", *SMALL[name])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_answer_is_noticed(tmp_path):
    with pytest.raises(SystemExit, match="not recovered"):
        run_example("spectral_burgers", "--points", 8, "-t", 4, "--plot", tmp_path / "plot.png")
