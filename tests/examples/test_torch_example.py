from scripts import run_example


def test_the_step_in_c_trains_as_pytorch_does(tmp_path):
    losses, difference = run_example("torch_to_c", "-b", "cpu", "-r", 0, "--out", tmp_path)[-2:]
    *_, first, _, last = losses.split()
    assert float(last) < float(first) / 4
    assert float(difference.split()[-1]) < 1e-4
