"""A language model of the Llama family, such as SmolLM2, and where its published weights go."""

import axgraph as ng
from axgraph import nn

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The settings that change what `transformers` computes, with the values that this model is for.
USUAL = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "is_causal": True,
    "partial_rotary_factor": 1,
    "sliding_window": None,
    "attention_chunk_size": None,
    "per_layer_config": None,
    "quantization_config": None,
    "compression_config": None,
    "auto_map": None,  # which names a model's own code
}


class Block(nn.Layer):
    def __init__(self, config, width, **options):
        super().__init__(**options)
        wide = ng.make_axis(config["intermediate_size"], "wide")
        self.norms = [nn.RMSNorm(eps=config["rms_norm_eps"]) for _ in range(2)]
        self.attention = nn.Attention(
            config["num_attention_heads"],
            causal=True,
            kv_heads=config.get("num_key_value_heads"),
            rope=_rope(config)["rope_theta"],
            bias=False,
            init=0,  # the weights will be loaded, and a number takes no memory
        )
        self.gate, self.up, self.down = (nn.Linear(0, axes=axis) for axis in (wide, wide, width))

    @nn.SubGraph.scope_op_creation
    def __call__(self, x, cache=None, position=0):
        x = x + self.attention(self.norms[0](x), cache=cache, position=position)
        h = self.norms[1](x)
        return x + self.down(ng.silu(self.gate(h)) * self.up(h))

    def mapping(self):
        W, heads = self.attention.W, "(head~ head_feature~) F"
        return {
            "input_layernorm": (self.norms[0].gamma, "F"),
            "self_attn.q_proj": (W["query"], heads),
            "self_attn.k_proj": (W["key"], heads),
            "self_attn.v_proj": (W["value"], heads),
            "self_attn.o_proj": (W["output"], "F~ (head head_feature)"),
            "post_attention_layernorm": (self.norms[1].gamma, "F"),
            "mlp.gate_proj": (self.gate.W, "wide~ F"),
            "mlp.up_proj": (self.up.W, "wide~ F"),
            "mlp.down_proj": (self.down.W, "F~ wide"),
        }


class Llama(nn.Layer):
    """From tokens on the axis REC to their last states. `logits` takes those further."""

    def __init__(self, config, **options):
        super().__init__(**options)
        _check(config)
        self.vocabulary, self.width = ng.make_axes(
            {"V": config["vocab_size"], "F": config["hidden_size"]}
        )
        self.embedding = ng.variable([self.vocabulary, self.width], name="embedding")
        self.head = self.embedding
        if not config.get("tie_word_embeddings"):
            self.head = ng.variable(self.embedding.axes, name="head")
        count = config["num_hidden_layers"]
        self.blocks = [Block(config, self.width, name=f"block{k}") for k in range(count)]
        self.norm = nn.RMSNorm(eps=config["rms_norm_eps"])

    @nn.SubGraph.scope_op_creation
    def __call__(self, tokens, cache=None, position=0, recompute=False):
        x = ng.take(self.embedding, tokens, self.vocabulary)
        for block in self.blocks:
            x = (ng.recompute(block) if recompute else block)(x, cache, position)
        return self.norm(x)

    def logits(self, states):
        return ng.dot(states, self.head, over=self.width)

    def mapping(self, saving=False):
        """For `load_weights` and `save_weights`, once the model has been called.

        A tied head is not saved. If a file has one, loading checks that it equals the embedding.
        """
        parts = {
            "model.embed_tokens": (self.embedding, "V F"),
            "model.norm": (self.norm.gamma, "F"),
        }
        if self.head is not self.embedding or not saving:
            parts["lm_head"] = self.head, "V F"
        for k, block in enumerate(self.blocks):
            parts |= {f"model.layers.{k}.{name}": entry for name, entry in block.mapping().items()}
        return {f"{name}.weight": entry for name, entry in parts.items()}


def _rope(config):
    """The rotary settings, which have had three places. They rank as in `transformers`."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    defaults = {
        "rope_type": given.get("type", "default"),
        "rope_theta": config.get("rope_theta", 10000),
    }
    return defaults | {key: value for key, value in given.items() if key != "type"}


def _check(config):
    """Refuse the variants that would load, and then compute something else."""
    rope, head_dim = _rope(config), config["hidden_size"] // config["num_attention_heads"]
    del rope["rope_theta"]
    usual = {"rope_type": "default"} | USUAL | {"head_dim": head_dim}
    for key, value in usual.items():
        if (found := (config | rope).get(key)) not in (None, value):
            raise SystemExit(f"error: this example needs {key} = {value}, not {found}")
    if unknown := rope.keys() - usual.keys():
        raise SystemExit(f"error: this example does not know the rotary setting {min(unknown)}")
