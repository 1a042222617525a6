"""Tiny vision-language models with random weights, in the Hugging Face format."""

import string

import torch
import transformers
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

ENCODER_CONFIG = {
    "hidden_size": 32,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def write_backbone(directory, family):
    vocabulary = {token: index for index, token in enumerate(["<pad>", *string.printable])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    transformers.TokenizersBackend(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(
        directory
    )
    config = transformers.AutoConfig.for_model(
        family,
        text_config=ENCODER_CONFIG | {"vocab_size": len(vocabulary), "eos_token_id": 0},
        vision_config=ENCODER_CONFIG | {"image_size": 32, "patch_size": 8},
        **({"projection_dim": 24} if family == "clip" else {}),
    )
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():  # so that no two layer norms or biases are equal
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    processor_classes = {
        "siglip": transformers.SiglipImageProcessor,
        "clip": transformers.CLIPImageProcessor,
    }
    processor_classes[family]().save_pretrained(directory)
    return directory
