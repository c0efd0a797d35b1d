"""The original T5, an encoder and a decoder of text, and where its published weights go."""

import numpy as np

import axgraph as ng
from axgraph import nn

DEFAULT = "google-t5/t5-small"


class Block(nn.Layer):
    """Attention to itself, in a decoder attention to the source too, and two dense layers."""

    def __init__(self, config, width, is_decoder, **options):
        super().__init__(**options)
        wide, heads = ng.make_axis(config["d_ff"], "wide"), config["num_heads"]
        self.attentions = [
            nn.Attention(heads, causal, bias=False, scale=1, init=0)
            for causal in ([True, False] if is_decoder else [False])
        ]
        self.norms = [nn.RMSNorm(eps=config["layer_norm_epsilon"]) for _ in range(2 + is_decoder)]
        self.up, self.down = nn.Linear(0, axes=wide), nn.Linear(0, axes=width)

    @nn.SubGraph.scope_op_creation
    def __call__(self, x, source, **options):
        x += self.attentions[0](self.norms[0](x), **options)
        if source is not None:
            x += self.attentions[1](self.norms[1](x), source)
        return x + self.down(ng.relu(self.up(self.norms[-1](x))))

    def source_keys_and_values(self):
        return self.attentions[1].keys, self.attentions[1].values

    def mapping(self):
        parts = {f"{k}.layer_norm": (norm.gamma, "F") for k, norm in enumerate(self.norms)}
        for k, attention in enumerate(self.attentions):
            name = f"{k}.{'EncDec' if k else 'Self'}Attention"
            for role, w in attention.W.items():
                axes = "F~ (head head_feature)" if role == "output" else "(head~ head_feature~) F"
                parts[f"{name}.{role[0]}"] = w, axes
        dense = f"{len(self.attentions)}.DenseReluDense"
        return parts | {
            f"{dense}.wi": (self.up.W, "wide~ F"),
            f"{dense}.wo": (self.down.W, "F~ wide"),
        }


class Stack(nn.Layer):
    """The encoder or the decoder. Its blocks share one learned bias for each distance."""

    def __init__(self, config, width, is_decoder, **options):
        super().__init__(**options)
        depth = (is_decoder and config.get("num_decoder_layers")) or config["num_layers"]
        self.blocks = [Block(config, width, is_decoder, name=f"block{k}") for k in range(depth)]
        self.norm = nn.RMSNorm(eps=config["layer_norm_epsilon"])
        count = config["relative_attention_num_buckets"]
        self.reach = config.get("relative_attention_max_distance", 128)
        self.buckets = _buckets(count, self.reach, is_decoder)
        self.biases = ng.variable({"bucket": count, "head": config["num_heads"]}, name="biases")

    @nn.SubGraph.scope_op_creation
    def __call__(self, x, source=None, cache=None, position=0):
        here = ng.arange(x.axes.recurrent_axis())
        there = ng.rename(here, {"REC": "REC'"}) if cache is None else ng.arange(cache.axis)
        ahead = ng.clip(ng.subtract(*ng.outer(there, here + position)), -self.reach, self.reach)
        buckets = ng.constant(self.buckets, {"ahead": len(self.buckets)}, np.int32)
        bias = ng.take(self.biases, ng.take(buckets, ahead + self.reach, "ahead"), "bucket")
        for block in self.blocks:
            x = block(x, source, cache=cache, position=position, score_bias=bias)
        return self.norm(x)

    def mapping(self):
        parts = {
            "final_layer_norm": (self.norm.gamma, "F"),
            "block.0.layer.0.SelfAttention.relative_attention_bias": (self.biases, "bucket head"),
        }
        for k, block in enumerate(self.blocks):
            parts |= {f"block.{k}.layer.{name}": entry for name, entry in block.mapping().items()}
        return parts


def _buckets(count, reach, is_causal):
    """For each distance from −reach to reach. Near ones have their own; far ones share."""
    ahead = np.arange(-reach, reach + 1)
    count, far = (count, np.maximum(-ahead, 0)) if is_causal else (count // 2, abs(ahead))
    near = count // 2
    shared = near + (count - near) * np.log2(np.maximum(far / near, 1)) / np.log2(reach / near)
    own = np.where(far < near, far, np.minimum(shared.astype(int), count - 1))
    return own if is_causal else own + count * (ahead > 0)


class T5:
    def __init__(self, config):
        is_usual = config["d_kv"] * config["num_heads"] == config["d_model"]
        is_usual &= config.get("tie_word_embeddings", True) and config.get("model_type") == "t5"
        is_usual &= config.get("scale_decoder_outputs", True)
        if not is_usual or config.get("feed_forward_proj", "relu") != "relu":
            raise SystemExit(f"error: this example needs a model that is built like {DEFAULT}")
        axes = ng.make_axes({"V": config["vocab_size"], "F": config["d_model"]})
        self.embedding, self.width = ng.variable(axes, name="embedding"), axes[1]
        self.encoder = Stack(config, self.width, False, name="encoder")
        self.decoder = Stack(config, self.width, True, name="decoder")

    def encode(self, tokens):
        return self.encoder(ng.take(self.embedding, tokens, "V"))

    def logits(self, tokens, source, cache, position):
        states = self.decoder(ng.take(self.embedding, tokens, "V"), source, cache, position)
        return ng.dot(states * self.width.length**-0.5, self.embedding, over="F")

    def mapping(self):
        parts = {"shared": (self.embedding, "V F")}
        for name, stack in ("encoder", self.encoder), ("decoder", self.decoder):
            parts |= {f"{name}.{key}": entry for key, entry in stack.mapping().items()}
        return {f"{name}.weight": entry for name, entry in parts.items()}
