"""transformers' own lists of architectures, each shrunk to a tiny size."""

import functools

import numpy as np
import torch
import transformers
from either import fill, forward_and_backward, noise
from transformers.models.auto import modeling_auto

LISTS = {
    "causal": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "masked": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "seq2seq": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "image": modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
    "speech": modeling_auto.MODEL_FOR_CTC_MAPPING_NAMES | {"whisper": "WhisperForConditionalGeneration"},
}
_SIZES = {
    128: "vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size vocab_size_per_layer_input entity_vocab_size",
    64: "mamba_d_ssm",
    32: """hidden_size d_model n_embd dim emb_dim embed_dim embedding_size embedding_dim word_embed_proj_dim lru_width
        attention_hidden_size intermediate_size ffn_dim d_ff d_inner n_inner dff hidden_dim encoder_ffn_dim dim_ff
        decoder_ffn_dim ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size intermediate_size_mlp
        shared_intermediate_size dense_intermediate_size expert_ffn_hidden_size input_embedding_size d_latents
        output_embedding_size output_hidden_size cross_attention_hidden_size true_hidden_size intra_bottleneck_size
        feed_forward_size entity_emb_size moe_shared_expert_intermediate_size pooler_hidden_size""",
    16: """head_dim d_kv d_head dim_head kv_channels attention_head_size v_head_dim qk_head_dim q_lora_rank
        kv_lora_rank mamba_d_head mamba_head_dim global_head_dim linear_key_head_dim linear_value_head_dim
        index_head_dim swa_head_dim""",
    8: """qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state state_size ssm_state_size mamba_chunk_size
        hidden_size_per_layer_input num_latents""",
    4: """num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads mamba_num_heads
        zero_expert_num n_shared_experts""",
    2: """num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads attention_heads
        decoder_attention_heads num_encoder_attention_heads num_decoder_attention_heads num_kv_heads
        num_experts_per_tok num_experts_per_token
        moe_topk moe_k top_k_experts linear_num_key_heads linear_num_value_heads index_n_heads
        num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers
        num_encoder_layers depth num_blocks""",
    1: "n_group topk_group first_k_dense_replace mamba_n_groups n_groups",
}
_SIZE = {name: size for size, names in _SIZES.items() for name in names.split()}
_NEVER_NONE = ("head_dim", "num_key_value_heads", "num_experts_per_tok", "n_routed_experts", "n_shared_experts")
# What the general rule gets wrong for some families.
_OWN = {
    "bamba": {"attn_layer_indices": [1]},
    "codegen": {"n_head": 4},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8, "kv_n_heads": 1}},
    "dory": {"n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 0, "num_hidden_layers": 2},
    "esm": {"vocab_size": 128, "pad_token_id": 1, "mask_token_id": 2},
    "esmc": {"vocab_size": 128},
    "falcon_h1": {"mamba_d_ssm": 64, "mamba_n_heads": 4, "mamba_d_head": 16},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "hrm_text": {"num_hidden_layers": 2, "num_layers_per_stack": None},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_layers": [1], "index_num_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mimo_v2_flash": {"num_attention_heads": 4},
    "musicgen_decoder": {"num_codebooks": 1},
    "musicgen_melody_decoder": {"num_codebooks": 1},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 4,
        "indexer_compress_ratio": 2,
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "zamba": {"layers_block_type": ["mamba", "hybrid", "hybrid"], "num_hidden_layers": 3, "attention_hidden_size": 64},
    "zamba2": {"attention_hidden_size": 64, "n_mamba_heads": 4, "mamba_headdim": 16, "hybrid_layer_ids": [1]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "attention_layers": ["global", "local"]},
    "mamba2": {"num_heads": 4},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local", "local"], "local_attn_chunk_length": 4},
    "wav2vec2-bert": {"vocab_size": 32},
    "wav2vec2-conformer": {"vocab_size": 32},
    "whisper": {"max_source_positions": 16},
    "xmod": {"default_language": "en_XX"},
}


def _shrunk(settings):
    layers = next((settings[key] for key in ("num_hidden_layers", "num_layers") if key in settings), None)
    small = {}
    for key, value in settings.items():
        if key in ("per_layer_config", "stage_names", "out_features", "out_indices"):  # They are derived again.
            continue
        if isinstance(value, dict) and (key.endswith("config") or "model_type" in value):
            value = _shrunk(value)
        elif key == "head_dim" and value == settings.get("qk_rope_head_dim", ()):
            value = _SIZE["qk_rope_head_dim"]
        elif key in _SIZE and (type(value) is int or (value is None and key in _NEVER_NONE)):
            value = min(value or _SIZE[key], _SIZE[key]) if value != 0 else 0
        elif key.endswith(("token_id", "token_index", "pad_index")) and value is not None:
            value = value % 128 if type(value) is int else [token % 128 for token in value]
        elif key == "conv_dim" and isinstance(value, (list, tuple)):
            value = [8] * len(value)
        elif isinstance(value, list) and len(value) == layers and "conv" not in key:  # One layer of each of two kinds.
            value = [value[0], next((kind for kind in value if kind != value[0]), value[0])]
        small[key] = value
    return small


def tiny(family, class_name, **settings):
    kind = getattr(transformers, class_name).config_class
    config = kind.from_dict(_shrunk(kind().to_dict()) | _OWN.get(kind.model_type, {}) | settings)
    with torch.device("meta"):
        count = sum(weight.numel() for weight in getattr(transformers, class_name)(config).parameters())
    if count > 100e6:
        raise ValueError(f"it still has {count} weights")
    return fill(getattr(transformers, class_name)(config)).eval()


def tokens(name, *shape):
    return torch.from_numpy((np.abs(noise(name, *shape)) * 1000 % 90 + 4).astype(np.int64))


def _case(kind, family, class_name):
    settings = {"is_decoder": True} if kind == "causal" and family in LISTS["masked"] else {}
    settings |= {"use_cache": False} if family in ("rwkv", "xlstm") else {}  # Their caches spoil their gradients.
    if kind == "image":  # A model's stages must fit each other, so it is shrunk only if it has none.
        config = transformers.CONFIG_MAPPING[family]().to_dict()
        staged = any(isinstance(config.get(key), (list, tuple)) for key in ("depths", "hidden_sizes", "depth"))
        settings = config if staged else {}
    model = tiny(family, class_name, **settings)
    inputs = {"input_ids": tokens("input", 2, 8), "attention_mask": (torch.arange(8) < torch.tensor([[8], [6]])).long()}
    if kind == "image":
        side = getattr(getattr(model.config, "vision_config", model.config), "image_size", 64)
        inputs = {"pixel_values": torch.from_numpy(noise("image", 2, 3, *np.broadcast_to(side, 2)))}
    elif kind == "speech":
        encoder = getattr(model.config, "encoder_config", model.config)
        bins = getattr(encoder, "num_mel_bins", None) or getattr(encoder, "feature_projection_input_dim", None)
        shape = (2, 80, 32) if family == "whisper" else (2, 32, bins) if bins else (2, 4000)
        inputs = {model.main_input_name: torch.from_numpy(noise("sound", *shape))}
    if kind == "seq2seq" or (kind, family) == ("speech", "whisper"):
        inputs["decoder_input_ids"] = tokens("decoder", 2, 5)
    if family == "reformer":  # It has gradients only while training.
        with torch.no_grad():
            return {"output": model(**inputs).logits.numpy()}
    return forward_and_backward(model, model(**inputs).logits)


def cases(names):
    for kind, families in LISTS.items():
        for family, classes in families.items():
            if not names or kind in names or f"{kind}-{family}" in names:
                class_name = classes if isinstance(classes, str) else classes[0]
                yield f"{kind}-{family}", functools.partial(_case, kind, family, class_name)
