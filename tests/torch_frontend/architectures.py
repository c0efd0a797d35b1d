"""Tiny configurations of `transformers`' architectures, each with a batch that gives a loss."""

import torch
import transformers as hf

WORDS, CLASSES = 60, 3
ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
TEXT = {**ENCODER, "vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 2, "use_cache": False}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
BOTH = {
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 32 for side in ("encoder", "decoder")},
    "d_model": 16,
}
PATCHES = {**ENCODER, "image_size": 16, "patch_size": 4}
WAVES = {**ENCODER, "conv_dim": [16] * 3, "conv_stride": [5, 2, 2], "conv_kernel": [10, 3, 2]}
WAVES |= {"mask_time_prob": 0, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": WORDS}
T5 |= {"decoder_start_token_id": 0, "use_cache": False}


def words(*shape):
    return torch.randint(5, WORDS, shape)


def sentences():
    mask = (torch.arange(12) < torch.tensor([[12], [7], [9]])).long()
    return {"input_ids": words(3, 12) * mask, "attention_mask": mask}


def classified():
    return {**sentences(), "labels": torch.randint(CLASSES, (3,))}


def continued():
    batch = sentences()
    return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def translated():
    return {**sentences(), "labels": words(3, 7)}


def images(side):
    return lambda: {
        "pixel_values": torch.randn(4, 3, side, side),
        "labels": torch.randint(CLASSES, (4,)),
    }


def scenes():
    return {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.randint(3, (2, 32, 32))}


def sounds():
    return {"input_values": torch.randn(2, 600), "labels": torch.randint(CLASSES, (2,))}


def speech():
    return {"input_features": torch.randn(2, 8, 20), "labels": words(2, 6)}


def captions():
    return {**sentences(), "pixel_values": torch.randn(3, 3, 16, 16), "return_loss": True}


def series():
    return {"past_values": torch.randn(4, 32, 3), "future_values": torch.randn(4, 8, 3)}


def each(head, batch, common, **kinds):
    return {name: (head, {**common, **own}, batch) for name, own in kinds.items()}


SERIES = {"num_input_channels": 3, "context_length": 32, "prediction_length": 8, "d_model": 16}
ARCHITECTURES = {
    **each(
        hf.AutoModelForSequenceClassification,
        classified,
        TEXT,
        albert={"embedding_size": 16, "num_hidden_layers": 2},
        bert={},
        convbert={"embedding_size": 32, "conv_kernel_size": 3},
        deberta={"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
        deberta_v2={"relative_attention": True, "position_buckets": 8, "pos_att_type": ["c2p"]},
        distilbert={"hidden_dim": 48},
        electra={"embedding_size": 16},
        mobilebert={"embedding_size": 16, "intra_bottleneck_size": 16},
        modernbert={"num_hidden_layers": 2, "local_attention": 4, "cls_token_id": 1},
        mpnet={},
        roberta={},
        roformer={},
        squeezebert={"embedding_size": 32},
    ),
    **each(
        hf.AutoModelForCausalLM,
        continued,
        DECODER,
        bloom={},
        cohere={},
        falcon={},
        falcon_mamba={"state_size": 4},
        gemma={"head_dim": 8},
        gemma2={"head_dim": 8, "sliding_window": 4, "num_hidden_layers": 2},
        gemma3_text={"head_dim": 8, "sliding_window": 4},
        gpt2={},
        gpt_bigcode={},
        gpt_neo={"attention_types": [[["local"], 1]], "window_size": 4},
        gpt_neox={},
        gptj={"rotary_dim": 4},
        granitemoe={"num_local_experts": 4},
        llama={},
        mamba={"state_size": 4},
        mamba2={"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 4, "chunk_size": 8},
        mistral={"sliding_window": 5},
        mixtral={"num_local_experts": 4},
        mpt={},
        olmo2={},
        opt={"ffn_dim": 48, "word_embed_proj_dim": 32},
        phi={},
        phi3={},
        qwen2={},
        qwen3={"head_dim": 8},
        qwen3_moe={**EXPERTS, "num_experts": 4},
        rwkv={"num_hidden_layers": 2, "attention_hidden_size": 32},
        stablelm={},
        starcoder2={},
    ),
    **each(hf.AutoModelForSeq2SeqLM, translated, T5, t5={}, mt5={}),
    **each(
        hf.AutoModelForSeq2SeqLM,
        translated,
        {**BOTH, "vocab_size": WORDS, "pad_token_id": 0, "decoder_start_token_id": 1},
        bart={},
        marian={},
        pegasus={},
    ),
    **each(hf.AutoModelForImageClassification, images(16), PATCHES, vit={}, beit={}, dinov2={}),
    **each(
        hf.AutoModelForImageClassification,
        images(32),
        {"hidden_sizes": [8, 16], "depths": [1, 1]},
        convnext={"num_stages": 2},
        convnextv2={"num_stages": 2},
        focalnet={"embed_dim": 8, "focal_levels": [2, 2], "focal_windows": [3, 3]},
        poolformer={"num_encoder_blocks": 2},
        regnet={"groups_width": 4, "embedding_size": 8},
        resnet={"embedding_size": 8},
        swin={"embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
        swinv2={"embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
    ),
    **each(
        hf.AutoModelForSemanticSegmentation,
        scenes,
        {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16]},
        segformer={"decoder_hidden_size": 8, "sr_ratios": [2, 1]},
    ),
    **each(hf.AutoModelForAudioClassification, sounds, WAVES, wav2vec2={}, hubert={}, wavlm={}),
    **each(
        hf.AutoModelForSpeechSeq2Seq,
        speech,
        {**BOTH, "vocab_size": WORDS, "pad_token_id": 0, "decoder_start_token_id": 1},
        whisper={"num_mel_bins": 8, "max_source_positions": 10},
    ),
    **each(
        hf.AutoModel,
        captions,
        {"text_config": TEXT, "vision_config": PATCHES},
        clip={},
        siglip={},
    ),
    "patchtst": (hf.PatchTSTForPrediction, {**SERIES, "patch_length": 8, "ffn_dim": 16}, series),
    "patchtsmixer": (hf.PatchTSMixerForPrediction, {**SERIES, "num_layers": 1}, series),
}


def build(name):
    """The model, in training mode but with no dropout, whose draws would differ; and a batch."""
    head, settings, batch = ARCHITECTURES[name]
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(name.replace("a_v2", "a-v2"), **settings, num_labels=CLASSES)
    model = head.from_config(config) if hasattr(head, "from_config") else head(config)
    return without_dropout(model).train(), batch


def without_dropout(model):
    for part in (*model.modules(), getattr(model, "config", model)):
        for key, value in vars(part).items():
            is_rate = "drop" in key or (key == "p" and "Dropout" in type(part).__name__)
            if is_rate and isinstance(value, float):
                setattr(part, key, 0.0)
    return model
