"""Transcribe speech with wav2vec2, in our runtime and, lowered, in ONNX Runtime.

    go install ./cmd/onnxsplit
    python -m bench.ctc.transcribe FOLDER

Needs espeak-ng, sox and `pip install onnx onnxruntime torch transformers`. The export
and its splits take 1.2 GB in FOLDER. Exits with 1 if the transcripts differ.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

from .common import Arrays, onnxsplit, run, run_in_onnxruntime

MODEL = "facebook/wav2vec2-base-960h"
SENTENCES = [
    "the quick brown fox jumps over the lazy dog",
    "a little letter will follow in the morning",
]


def export(path: Path) -> None:
    model = Wav2Vec2ForCTC.from_pretrained(MODEL, attn_implementation="eager")
    torch.onnx.export(
        model,
        (torch.zeros(1, 16000),),
        path,
        input_names=["audio"],
        output_names=["logits"],
        dynamic_axes={
            "audio": {0: "batch", 1: "samples"},
            "logits": {0: "batch", 1: "frames"},
        },
        opset_version=17,
        dynamo=False,
    )


def speak(sentence: str) -> NDArray[np.float32]:
    """Return four seconds at 16 kHz, normalised as the model expects."""
    espeak = ["espeak-ng", "-v", "en-us", "-s", "140", "--stdout", sentence]
    sox = ["sox", "-V1", "-t", "wav", "-", "-t", "f32", "-r", "16000", "-"]
    wave = subprocess.check_output(espeak)
    raw = subprocess.check_output([*sox, "pad", "0", "4", "trim", "0", "4"], input=wave)
    samples = np.frombuffer(raw, np.float32)
    return np.asarray((samples - samples.mean()) / samples.std(), np.float32)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / "wav2vec2.onnx"
    if not model.exists():
        export(model)
    inputs = {"audio": np.stack([speak(sentence) for sentence in SENTENCES])}
    np.savez(folder / "speech.npz", audio=inputs["audio"])

    split = ["split", model, "--ctc-decode", "logits", "--inputs", folder / "speech.npz"]
    onnxsplit(*split, "-o", folder / "kept", "--devices", 1, "--passes", "none")
    manifest = onnxsplit(*split, "-o", folder / "lowered", "--devices", 3)
    stages = [folder / "lowered" / stage["file"] for stage in manifest["stages"]]
    results: dict[str, Arrays] = {
        "our decoder": run(folder / "kept", inputs)[0],
        "lowered, our runtime": run(folder / "lowered", inputs)[0],
        "lowered, ONNX Runtime": run_in_onnxruntime(stages, inputs),
    }

    vocabulary = Wav2Vec2CTCTokenizer.from_pretrained(MODEL).get_vocab()
    letters = {index: token.replace("|", " ") for token, index in vocabulary.items()}
    transcripts = set()
    for name, out in results.items():
        for entry, length in enumerate(out["ctc_lengths"][:, 0]):
            text = "".join(letters[c] for c in out["ctc_labels"][entry, 0, :length])
            transcripts.add((entry, text))
            print(f"{name:22}{out['ctc_log_probs'][entry, 0]:10.5f}  {text}")
    return 0 if len(transcripts) == len(SENTENCES) else 1


if __name__ == "__main__":
    sys.exit(main())
