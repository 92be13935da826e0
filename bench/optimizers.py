"""Compare trained models with their forms after onnxslim and ONNX Runtime's optimizer, and print a table.

    python bench/optimizers.py prepare FOLDER
    python bench/optimizers.py verdicts FOLDER [--program ONNXSPLIT] [--seeds N] [NAME...]

`prepare` needs huggingface_hub, torch, torchvision, transformers, onnxslim and silero-vad.
"""

import argparse
import importlib.util
import json
import os
import resource
import shutil
import subprocess
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

MODELS = ["minilm", "silero", "resnet18", "whisper", "distilgpt2"]
LEVELS = ["basic", "extended", "all"]


def export(name: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    if name == "minilm":
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
        return
    if name == "silero":
        package = importlib.util.find_spec("silero_vad")
        assert package and package.origin, "silero-vad is not installed"
        shutil.copy(Path(package.origin).parent / "data" / "silero_vad.onnx", path)
        return
    import torch

    model, example, axes = trained(name)
    inputs = tuple(example.values())
    torch.onnx.export(
        model.eval(),
        inputs,
        path,
        input_names=list(example),
        output_names=["output"],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def trained(name: str) -> tuple[Any, dict[str, Any], dict[str, dict[int, str]]]:
    """Returns a module with one output, inputs for it, and their open axes."""
    import torch

    if name == "resnet18":
        import safetensors.torch
        import torchvision
        from huggingface_hub import hf_hub_download

        model = torchvision.models.resnet18()
        model.load_state_dict(
            safetensors.torch.load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        )
        return model, {"pixels": torch.zeros(1, 3, 224, 224)}, {"pixels": {0: "batch"}}
    import transformers

    class First(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, inner: Any, names: list[str]) -> None:
            super().__init__()
            self.inner, self.names = inner, names

        def forward(self, *inputs: Any) -> Any:
            return self.inner(**dict(zip(self.names, inputs, strict=True)))[0]

    if name == "whisper":
        inner = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager").encoder
        example, axes = {"input_features": torch.zeros(1, 80, 3000)}, {0: "batch"}
    else:
        inner = transformers.GPT2LMHeadModel.from_pretrained(
            "distilbert/distilgpt2", attn_implementation="eager", use_cache=False
        )
        example = {
            "input_ids": torch.ones(2, 7, dtype=torch.long),
            "attention_mask": torch.ones(2, 7, dtype=torch.long),
        }
        axes = {0: "batch", 1: "sequence"}
    return First(inner, list(example)), example, dict.fromkeys(example, axes)


def prepare(folder: Path, name: str) -> None:
    import onnxruntime
    import onnxslim

    source = folder / f"{name}.onnx"
    export(name, source)
    onnxslim.slim(str(source), str(folder / f"{name}-slim.onnx"))
    for level in LEVELS:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level.upper()}")
        options.optimized_model_filepath, options.log_severity_level = str(folder / f"{name}-{level}.onnx"), 3
        onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def verdicts(folder: Path, name: str, program: str, seeds: int) -> None:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    for form in ["slim", *LEVELS]:
        reports, seconds = [], []
        for seed in range(seeds):
            before = spent()
            command: list[str | Path] = [
                program,
                "compare",
                folder / f"{name}.onnx",
                folder / f"{name}-{form}.onnx",
                "--json",
                "--seed",
                str(seed),
            ]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            reports.append(json.loads(done.stdout))
            seconds.append(spent() - before)
        said = ", ".join(sorted({r.get("verdict", "error") for r in reports}))
        print(
            f"| {name} | {form} | {said} | {max(seconds):.1f} | {reports[0].get('summary', reports[0])} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["prepare", "verdicts"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--program", default="onnxsplit")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_intermixed_args()
    args.folder.mkdir(exist_ok=True)
    if args.step == "verdicts":
        print("| A | B | Verdicts | Most CPU seconds | Summary |\n|---|---|---|---|---|")
    for name in args.names:
        if args.step == "prepare":
            prepare(args.folder, name)
        else:
            verdicts(args.folder, name, args.program, args.seeds)


if __name__ == "__main__":
    main()
