"""The example trains in each format and draws its picture."""

import pytest
from scripts import run_example, write_idx_files


@pytest.mark.slow
def test_each_format_learns_and_the_scales_are_plotted(tmp_path):
    pytest.importorskip("matplotlib")
    write_idx_files(tmp_path, side=10)
    picture = tmp_path / "scales.png"
    lines = run_example("fashion_precision", "-w", tmp_path, "-e", 4, "-z", 20, "--plot", picture)
    accuracies = {line.split()[0]: float(line.split()[-1]) for line in lines[:-1]}
    assert accuracies.pop("fixed-point") > 0.3
    assert list(accuracies) == ["float32", "bfloat16", "bfloat16-stochastic", "float16", "flex"]
    assert min(accuracies.values()) > 0.9
    assert picture.read_bytes().startswith(b"\x89PNG")
