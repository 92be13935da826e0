"""Export real architectures with seeded random weights, so that nothing is downloaded.

Both of PyTorch's exporters are used, since they write very different graphs.
"""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
import transformers
from onnx import numpy_helper

EAGER = {"attn_implementation": "eager"}
TABLE_ROWS = (2_000_003, 300_007, 50_021, 977)

Feed = dict[str, Any]


def module(parts: Any, forward: Callable[..., Any]) -> Any:
    """Returns a module that owns parts and computes forward."""
    wrapper = torch.nn.Module()
    wrapper.parts, wrapper.forward = parts, forward
    return wrapper


def save(folder: Path, model: Any, feed: Feed, axes: dict[str, dict[int, str]], dynamo: bool = False) -> None:
    with torch.no_grad():  # fresh biases are zero and fresh gains one, which exporters would share
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.add_(0.02 * torch.randn_like(parameter))
    # Traced on a batch of two, as a size of 1 would be taken for a constant.
    example = tuple(torch.cat([value, value]) for value in feed.values())
    how = {"dynamic_shapes": tuple(axes.values())} if dynamo else {"dynamic_axes": axes, "opset_version": 17}
    path = folder / "model.onnx"
    torch.onnx.export(model.eval(), example, path, input_names=list(feed), dynamo=dynamo, verbose=False, **how)
    np.savez(folder / "inputs-0.npz", **{name: value.numpy() for name, value in feed.items()})


def text(folder: Path, model: Any, dynamo: bool) -> None:
    feed = {"input_ids": torch.randint(model.config.vocab_size, (1, 128)), "attention_mask": torch.ones(1, 128).long()}
    wrapper = module(model, lambda input_ids, attention_mask: model(input_ids, attention_mask=attention_mask)[0])
    save(folder, wrapper, feed, {name: {0: "batch", 1: "sequence"} for name in feed}, dynamo)


def llama(folder: Path, vocabulary: int, width: int, hidden: int, layers: int, heads: int, groups: int) -> None:
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=groups,
        tie_word_embeddings=True,
        use_cache=False,
        **EAGER,
    )
    text(folder, transformers.LlamaForCausalLM(config), dynamo=True)


def image(folder: Path, model: Any) -> None:
    save(folder, model, {"pixels": torch.randn(1, 3, 224, 224)}, {"pixels": {0: "batch"}})


def normalized(folder: Path, model: Any) -> None:
    """Gives the model the statistics of a batch, without which its activations vanish."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))
    image(folder, model)


def vit(folder: Path) -> None:
    model = transformers.ViTModel(transformers.ViTConfig(**EAGER))
    image(folder, module(model, lambda pixels: model(pixels).last_hidden_state))


def whisper(folder: Path) -> None:
    model = transformers.WhisperModel(transformers.WhisperConfig(**EAGER)).encoder
    wrapper = module(model, lambda features: model(features).last_hidden_state)
    save(folder, wrapper, {"features": torch.randn(1, 80, 3000)}, {"features": {0: "batch"}})


def speech(folder: Path) -> None:
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**EAGER))
    wrapper = module(model, lambda audio: model(audio).logits)
    save(folder, wrapper, {"audio": torch.randn(1, 32000)}, {"audio": {0: "batch", 1: "samples"}})


def recommender(folder: Path) -> None:
    """Shaped like DLRM: one table is larger than all the rest of the model."""
    nn = torch.nn
    tables = nn.ModuleList(nn.Embedding(rows, 62) for rows in TABLE_ROWS)
    bottom = nn.Sequential(nn.Linear(13, 256), nn.ReLU(), nn.Linear(256, 62))
    top = nn.Sequential(nn.Linear(25 + 62, 512), nn.ReLU(), nn.Linear(512, 1))

    def forward(dense: Any, ids: Any) -> Any:
        x = bottom(dense)
        features = torch.stack([x] + [table(ids[:, i]).mean(1) for i, table in enumerate(tables)], 1)
        return top(torch.cat([x, (features @ features.transpose(1, 2)).flatten(1)], 1))

    feed = {"dense": torch.randn(256, 13), "ids": torch.stack([torch.randint(n, (256, 20)) for n in TABLE_ROWS], 1)}
    axes = {"dense": {0: "batch"}, "ids": {0: "batch", 2: "bag"}}
    save(folder, module(nn.ModuleList([tables, bottom, top]), forward), feed, axes)


def prune(source: Path, target: Path, block: int = 32, density: float = 0.1) -> None:
    model, random = onnx.load(source), np.random.default_rng(0)
    weights = {node.input[1] for node in model.graph.node if node.op_type == "MatMul"}
    for stored in model.graph.initializer:
        if stored.name in weights:
            dense = numpy_helper.to_array(stored)
            kept = random.random((dense.shape[0] // block, dense.shape[1] // block)) < density
            mask = kept.repeat(block, 0).repeat(block, 1)
            stored.CopyFrom(numpy_helper.from_array(np.where(mask, dense * density**-0.5, 0), stored.name))
    onnx.save(model, target)


def quantize(source: Path, target: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target)


def halve(source: Path, target: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def calibrate(source: Path, target: Path) -> None:
    """Quantizes weights and activations to 8 bits, between QuantizeLinear and DequantizeLinear nodes."""
    from onnxruntime.quantization import quantize_static

    feeds = iter([dict(np.load(source.with_name("inputs-0.npz")))])
    quantize_static(source, target, SimpleNamespace(get_next=lambda: next(feeds, None)), per_channel=True)


def derive(folder: Path, name: str, change: Callable[[Path, Path], None]) -> None:
    source = export(folder.parent, name)
    change(source / "model.onnx", folder / "model.onnx")
    (folder / "inputs-0.npz").write_bytes((source / "inputs-0.npz").read_bytes())


MODELS: dict[str, Callable[[Path], None]] = {
    "bert-base": lambda f: text(f, transformers.BertModel(transformers.BertConfig(**EAGER)), dynamo=False),
    "bert-pruned": lambda f: derive(f, "bert-base", prune),
    "bert-int8": lambda f: derive(f, "bert-base", quantize),
    "bert-fp16": lambda f: derive(f, "bert-base", halve),
    "gpt2": lambda f: text(f, transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False, **EAGER)), True),
    "llama-135m": lambda f: llama(f, 49152, 576, 1536, 30, 9, 3),
    "resnet50": lambda f: image(f, torchvision.models.resnet50()),
    "recommender": recommender,
    "wav2vec2": speech,
}

# These are measured only when they are named.
OTHERS: dict[str, Callable[[Path], None]] = {
    "llama-1b": lambda f: llama(f, 32000, 2048, 5632, 22, 32, 4),
    "vit": vit,
    "t5": lambda f: text(f, transformers.T5EncoderModel(transformers.T5Config()), dynamo=False),
    "convnext": lambda f: image(f, torchvision.models.convnext_tiny()),
    "swin": lambda f: image(f, torchvision.models.swin_t()),
    "mobilenetv2": lambda f: normalized(f, torchvision.models.mobilenet_v2()),
    "efficientnet": lambda f: normalized(f, torchvision.models.efficientnet_b0()),
    "densenet": lambda f: normalized(f, torchvision.models.densenet121()),
    "regnet": lambda f: normalized(f, torchvision.models.regnet_y_800mf()),
    "resnet50-qdq": lambda f: derive(f, "resnet50", calibrate),
    "mobilenetv2-qdq": lambda f: derive(f, "mobilenetv2", calibrate),
    "whisper": whisper,
}


def export(root: Path, name: str) -> Path:
    """Returns the folder with the model and its inputs, which it makes unless they are there."""
    folder = root / name
    if not (folder / "inputs-0.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        (MODELS | OTHERS)[name](folder)
    return folder
