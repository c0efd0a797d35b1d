"""A pretrained model's files, from a folder or by its name on Hugging Face."""

import json
from pathlib import Path

from axgraph.extras import require


def folder_of(name, *files):
    """The folder that holds these `files`, and the weights as safetensors."""
    if Path(name).is_dir():
        if missing := [file for file in files if not (Path(name) / file).is_file()]:
            raise SystemExit(f"error: {name} has no {missing[0]}")
        return Path(name)
    hub = require("huggingface_hub", "pretrained", "Downloading a model")
    try:
        paths = [hub.hf_hub_download(name, file) for file in files]
        try:
            hub.hf_hub_download(name, "model.safetensors")
        except hub.errors.EntryNotFoundError:
            index = read_json(hub.hf_hub_download(name, "model.safetensors.index.json"))
            for shard in set(index["weight_map"].values()):
                hub.hf_hub_download(name, shard)
    except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
        raise SystemExit(f"error: {name} is no folder, and was not downloaded: {error}") from None
    return Path(paths[0]).parent


def read_json(path):
    try:
        return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise SystemExit(f"error: {path} is no JSON file: {error}") from None


def tokenizer_in(folder):
    tokenizers = require("tokenizers", "pretrained", "Splitting text into tokens")
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
