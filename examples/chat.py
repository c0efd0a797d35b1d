"""A user's message as the prompt that a chat model was trained on, as `transformers` makes it."""

import json
import re
from datetime import datetime

import hub

from axgraph.extras import require

# What Llama's tokenizer has, unless its files say otherwise.
LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def as_chat(folder, text):
    """`text` as a user's message, if the model has a template for that. Otherwise None."""
    settings = hub.settings_in(folder / "tokenizer_config.json")
    if (template := _template(folder, settings)) is None:
        return None
    jinja2 = require("jinja2", "pretrained", "A chat template")
    sandbox = require("jinja2.sandbox", "pretrained", "A chat template")
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )

    def refuse(message):
        raise jinja2.TemplateError(message)

    environment.globals["raise_exception"] = refuse
    environment.globals["strftime_now"] = datetime.now().strftime
    environment.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
    # A `generation` block only marks the assistant's words, for training.
    template = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", template)
    chat = {"messages": [{"role": "user", "content": text}], "tools": None, "documents": None}
    try:
        render = environment.from_string(template).render
        return render(_special_tokens(folder, settings), **chat, add_generation_prompt=True)
    except jinja2.TemplateError as error:
        raise SystemExit(f"error: the chat template failed: {error}. Try --raw.") from None


def _template(folder, settings):
    if (own := folder / "chat_template.jinja").is_file():
        return own.read_text("utf-8-sig")
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}
    if isinstance(template, dict) and "default" not in template:
        raise SystemExit("error: the model has several chat templates, and no default. Try --raw.")
    return template["default"] if isinstance(template, dict) else template


def _special_tokens(folder, settings):
    """Such as `bos_token`. Each is stored as its text, or as a dict with that as its `content`."""
    if "added_tokens_decoder" not in settings:  # an older model, which has a file for them
        settings = settings | hub.settings_in(folder / "special_tokens_map.json")
    if (settings.get("tokenizer_class") or "").startswith("LlamaTokenizer"):
        settings = LLAMA_TOKENS | settings
    found = {key: value for key, value in settings.items() if key.endswith("_token")}
    if isinstance(extra := settings.get("extra_special_tokens"), dict):
        found |= extra
    texts = {key: x.get("content") if isinstance(x, dict) else x for key, x in found.items()}
    return {key: text for key, text in texts.items() if isinstance(text, str)}
