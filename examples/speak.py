"""Write speech to a WAV file with a Piper voice, which predicts its output's length."""

import shutil
import subprocess
import unicodedata
import wave
from pathlib import Path

import hub
import numpy as np

import axgraph.transformers as ngt
from axgraph.extras import require
from axgraph.frontends import onnx
from axgraph.training import NgraphArgparser

VOICES, DEFAULT = "rhasspy/piper-voices", "en_US-ljspeech-medium"
GREETING = "həlˈəʊ, ˈɛvɹɪ ˈaksɪs hɐz ɐ nˈeɪm."


def voice_files(voice):
    """The model and its settings, from the model's path or by a name such as `DEFAULT`."""
    if Path(voice).is_file():
        return Path(voice), Path(f"{voice}.json")
    download = require("huggingface_hub", "pretrained", "Downloading a voice").hf_hub_download
    stem = f"{voice[:2]}/{voice.replace('-', '/')}/{voice}.onnx"
    try:
        return [Path(download(VOICES, name)) for name in (stem, f"{stem}.json")]
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {voice} is no file, and was not downloaded: {error}") from None


def pronounced(text, language):
    if not shutil.which("espeak-ng"):
        raise SystemExit(
            "error: --text needs the program espeak-ng. Install it, or give --phonemes."
        )
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    spoken = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True)
    return ", ".join(line.strip() for line in spoken.stdout.splitlines() if line.strip()) + "."


def main(argv=None):
    parser = NgraphArgparser(description=__doc__)
    parser.add_argument("--phonemes", default=GREETING, help="what to say, in the IPA")
    parser.add_argument("--text", help="what to say, in letters; this needs espeak-ng")
    parser.add_argument("--voice", default=DEFAULT, help="a name on Hugging Face, or an ONNX file")
    parser.add_argument("--out", type=Path, default="speech.wav", help="the file to write")
    args = parser.parse_args(argv)

    path, settings_path = voice_files(args.voice)
    if not settings_path.is_file():
        parser.error(f"the voice's settings, {settings_path}, are missing")
    settings = hub.read_json(settings_path)
    phonemes = pronounced(args.text, settings["espeak"]["voice"]) if args.text else args.phonemes
    phonemes, codes = unicodedata.normalize("NFD", phonemes), settings["phoneme_id_map"]
    if unknown := sorted(set(phonemes) - codes.keys()):
        parser.error(f"this voice has no phoneme {unknown[0]!r}")
    ids = [code for symbol in "_".join(f"^{phonemes}$") for code in codes[symbol]]
    scales = [settings["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]
    feeds = {"input": [ids], "input_lengths": [len(ids)], "scales": scales, "sid": [0]}

    model = onnx.load(path, lengths={"batch_size": 1})
    with ngt.make_transformer() as transformer:
        speak = transformer.computation(model.outputs["output"], *model.inputs.values())
        samples = speak(*(feeds[name] for name in model.inputs)).ravel()

    rate = settings["audio"]["sample_rate"]
    with open(args.out, "wb") as file, wave.open(file, "wb") as sound:
        sound.setparams((1, 2, rate, len(samples), "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())
    print(f"{len(samples) / rate:.1f} seconds of speech in {args.out}")


if __name__ == "__main__":
    main()
