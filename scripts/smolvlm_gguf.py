"""Write SmolVLM-256M-Instruct as the two GGUF files that llama-server reads."""

import argparse
import json
from pathlib import Path

import gguf
from safetensors.torch import load_file

from relgauge.models.weights import locate

SOURCE = locate("HuggingFaceTB/SmolVLM-256M-Instruct")


def read(name: str) -> dict:
    return json.loads((SOURCE / f"{name}.json").read_bytes())


def language(file: Path, weights: dict, kind: str) -> None:
    config, tokenizer = read("config")["text_config"], read("tokenizer")
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(ids["<end_of_utterance>"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read("chat_template")["chat_template"])

    own = {}
    for name, weight in weights.items():
        if ".q_proj" in name or ".k_proj" in name:  # llama.cpp rotates neighbours, and transformers halves
            weight = weight.reshape(-1, 2, config["head_dim"] // 2, weight.shape[1]).transpose(1, 2).flatten(0, 2)
        own[name.replace("text_model.", "")] = weight
    write(writer, own, kind, gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"]))


def vision(file: Path, weights: dict, side: int, kind: str) -> None:
    whole = read("config")
    config = whole["vision_config"]
    writer = gguf.GGUFWriter(file, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_projection_dim(whole["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(whole["scale_factor"])
    writer.add_vision_image_size(side)  # with no larger size to preprocess to, a picture is one tile
    writer.add_vision_patch_size(config["patch_size"])
    writer.add_vision_embedding_length(config["hidden_size"])
    writer.add_vision_feed_forward_length(config["intermediate_size"])
    writer.add_vision_block_count(config["num_hidden_layers"])
    writer.add_vision_head_count(config["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(config["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(read("preprocessor_config")["image_mean"])
    writer.add_vision_image_std(read("preprocessor_config")["image_std"])
    places, grid = (
        "model.vision_model.embeddings.position_embedding.weight",
        config["image_size"] // config["patch_size"],
    )
    step = config["image_size"] // side
    weights[places] = weights[places].unflatten(0, (grid, grid))[::step, ::step].flatten(0, 1)
    write(writer, weights, kind, gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, config["num_hidden_layers"]))


def write(writer: gguf.GGUFWriter, weights: dict, kind: str, names: gguf.TensorNameMap) -> None:
    for name, weight in weights.items():
        values, known = weight.float().numpy(), names.get_name(name, try_suffixes=(".weight", ".bias"))
        if values.ndim == 2 and "position" not in name:
            stored = gguf.GGMLQuantizationType[kind]
            writer.add_tensor(known, gguf.quantize(values, stored), raw_dtype=stored)
        else:
            writer.add_tensor(known, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, choices=[128, 256, 512], default=512, help="the pixels of a tile")
    parser.add_argument("--type", choices=["Q8_0", "BF16", "F16", "F32"], default="Q8_0")
    asked = parser.parse_args()
    (folder := asked.folder).mkdir(parents=True, exist_ok=True)
    weights = load_file(SOURCE / "model.safetensors")
    seeing = {name: weights.pop(name) for name in list(weights) if "vision_model" in name or "connector" in name}
    language(folder / "smolvlm.gguf", weights, asked.type)
    vision(folder / "mmproj.gguf", seeing, asked.side, asked.type)
