"""`speak.py`, with a tiny voice whose output's length depends on its input's values."""

import json
import wave

import numpy as np
import onnx
import onnx.parser
import pytest
from scripts import run_example

# A phoneme lasts as many samples as its code says, all of them at the first scale's level.
VOICE = """
<ir_version: 9, opset_import: ["" : 18]>
voice (int64[batch_size, phonemes] input, int64[batch_size] input_lengths, float[3] scales)
    => (float[samples] output) {
    axis = Constant <value_ints = [1]> ()
    first = Constant <value_ints = [0]> ()
    length = ReduceSum <keepdims = 0> (input, axis)
    level = Gather (scales, first)
    output = Expand (level, length)
}
"""


@pytest.fixture
def voice(tmp_path):
    onnx.save(onnx.parser.parse_model(VOICE), path := tmp_path / "voice.onnx")
    settings = {
        "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "a": [30], "b": [400]},
        "inference": {"noise_scale": 0.5, "length_scale": 1, "noise_w": 0},
        "audio": {"sample_rate": 100},
    }
    (tmp_path / "voice.onnx.json").write_text(json.dumps(settings))
    return path


def test_speech_is_written(voice, tmp_path):
    out = tmp_path / "speech.wav"
    run_example("speak", "--voice", voice, "--phonemes", "aba", "--out", out)
    with wave.open(str(out)) as sound:
        assert sound.getframerate() == 100
        samples = np.frombuffer(sound.readframes(10_000), np.int16)
    assert samples.tolist() == [16383] * 463


def test_an_unknown_phoneme_is_named(voice, capsys):
    with pytest.raises(SystemExit):
        run_example("speak", "--voice", voice, "--phonemes", "az")
    assert "no phoneme 'z'" in capsys.readouterr().err
