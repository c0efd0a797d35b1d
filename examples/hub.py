"""A pretrained model's files, from a folder or by its name on Hugging Face."""

import contextlib
import json
from pathlib import Path

from axgraph.extras import require

# A language model has these files, and may have the others.
TEXT_FILES = "config.json", "tokenizer.json", "tokenizer_config.json"
MORE_TEXT_FILES = "chat_template.jinja", "special_tokens_map.json", "generation_config.json"


def folder_of(name, *files, optional=()):
    """The folder that holds these `files`, the weights as safetensors, and any `optional` files."""
    if Path(name).is_dir():
        if missing := [file for file in files if not (Path(name) / file).is_file()]:
            raise SystemExit(f"error: {name} has no {missing[0]}")
        return Path(name)
    hub = require("huggingface_hub", "pretrained", "Downloading a model")
    try:
        paths = [hub.hf_hub_download(name, file) for file in files]
        for file in optional:
            with contextlib.suppress(hub.errors.EntryNotFoundError):
                hub.hf_hub_download(name, file)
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


def settings_in(path):
    """A JSON file that a model need not have."""
    return read_json(path) if path.is_file() else {}


def tokenizer_in(folder):
    tokenizers = require("tokenizers", "pretrained", "Splitting text into tokens")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()  # a file keeps whatever was set when it was saved
    tokenizer.no_padding()
    return tokenizer
