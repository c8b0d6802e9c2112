"""Export small models of further architectures, to try the rules on spellings they have not met.

    python scripts/export_models.py OUT_DIR [NAME...]

Needs torch, transformers and onnxscript. Weights are random. Each model is exported by both of
torch's exporters, as NAME_ts.onnx and NAME_dy.onnx, with inputs in a .inputs.npz beside it.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers as hf

SMALL = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 512}
DECODER = {**SMALL, "intermediate_size": 256, "num_key_value_heads": 2, "pad_token_id": 0}
TOKENS = {0: "batch", 1: "seq"}


class Text(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


class Image(Text):
    def forward(self, pixels):
        return self.model(pixels)[0]


class Cached(Text):
    """One step of a decoder of two layers, which takes its keys and values and returns them."""

    def forward(self, input_ids, attention_mask, key0, value0, key1, value1):
        cache = hf.DynamicCache()
        cache.update(key0, value0, 0)
        cache.update(key1, value1, 1)
        out = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache)
        return out.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def text(model):
    mask = torch.ones(2, 24, dtype=torch.int64)
    mask[1, 19:] = 0
    inputs = {"input_ids": torch.randint(3, 512, (2, 24)), "attention_mask": mask}
    return Text(model), inputs, dict.fromkeys(inputs, TOKENS)


def image(model, *shape):
    return Image(model), {"pixels": torch.randn(2, *shape)}, {"pixels": {0: "batch"}}


def cached(model):
    past = {name: torch.randn(2, 2, 16, 32) for name in ("key0", "value0", "key1", "value1")}
    inputs = {
        "input_ids": torch.randint(3, 512, (2, 3)),
        "attention_mask": torch.ones(2, 19, dtype=torch.int64),
        **past,
    }
    axes = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}}
    return Cached(model), inputs, axes | {name: {0: "batch", 2: "past"} for name in past}


def eager(config):
    config._attn_implementation = "eager"
    return config


MODELS = {
    "qwen2_cache": lambda: cached(hf.Qwen2ForCausalLM(hf.Qwen2Config(**DECODER))),
    "gemma": lambda: text(hf.GemmaModel(eager(hf.GemmaConfig(**DECODER, head_dim=32)))),
    "mistral_half": lambda: text(hf.MistralModel(hf.MistralConfig(**DECODER)).half()),
    "neox": lambda: text(hf.GPTNeoXModel(hf.GPTNeoXConfig(**SMALL, intermediate_size=256))),
    "t5": lambda: text(
        hf.T5EncoderModel(hf.T5Config(vocab_size=512, d_model=128, d_kv=32, d_ff=256, num_layers=2))
    ),
    "distilbert": lambda: text(
        hf.DistilBertModel(
            eager(
                hf.DistilBertConfig(vocab_size=512, dim=128, n_layers=2, n_heads=4, hidden_dim=256)
            )
        )
    ),
    "convnext": lambda: image(
        hf.ConvNextModel(hf.ConvNextConfig(hidden_sizes=[16, 32, 48, 64], depths=[1, 1, 1, 1])),
        3,
        64,
        64,
    ),
    "mobilenet": lambda: image(
        hf.MobileNetV2Model(hf.MobileNetV2Config(depth_multiplier=0.35)), 3, 64, 64
    ),
    "wav2vec2": lambda: image(
        hf.Wav2Vec2Model(hf.Wav2Vec2Config(**SMALL, intermediate_size=256, conv_dim=[32] * 7)), 8000
    ),
}


def export(name: str, dynamo: bool, path: Path) -> None:
    torch.manual_seed(0)
    module, inputs, axes = MODELS[name]()
    with torch.no_grad():  # Gains of exactly one and biases of zero would just be dropped.
        for weight in module.parameters():
            weight += 0.05 * torch.randn_like(weight)
    how = {"dynamic_shapes": axes, "external_data": False} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        opset_version=18 if dynamo else 14,
        dynamo=dynamo,
        verbose=False,
        **how,
    )
    np.savez(path.with_suffix(".inputs.npz"), **{key: x.numpy() for key, x in inputs.items()})


def main() -> None:
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        for suffix in ("ts", "dy"):
            try:
                export(name, suffix == "dy", folder / f"{name}_{suffix}.onnx")
            except Exception as error:  # Not every exporter takes every model.
                print(f"{name}_{suffix} cannot be exported: {str(error)[:200]}", file=sys.stderr)


if __name__ == "__main__":
    main()
