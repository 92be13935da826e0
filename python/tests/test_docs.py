import re
from pathlib import Path

import numpy as np
import onnxsplit
import pytest
from conftest import reference


def blocks_of(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def run(blocks):
    names = {}
    exec("\n".join(blocks), names)  # noqa: S102
    return names


def test_the_examples_of_the_manual_run():
    # Those that need GPUs or several machines are left out.
    blocks = [block for block in blocks_of("python.md") if not re.search("CUDA|/srv", block)]
    assert len(blocks) >= 2
    run(blocks)["test_the_split_matches"]()


def test_the_gate_of_the_manual_passes(tmp_path):
    run(blocks_of("tasks/regressions.md"))["test_the_int8_model_is_close"](tmp_path)


def test_the_language_model_of_the_manual_writes_what_its_source_does():
    source = onnxsplit.example("decoder", "model.onnx")
    manifest = onnxsplit.split(source, "out", devices=2, context=512, prompt=64)
    names = run(blocks_of("tasks/language-model.md"))
    empty = {state.input: np.zeros((1, 8, 0, 16), np.float32) for state in manifest.state}
    for prompt, reply in zip(names["prompts"], names["replies"], strict=True):
        ids = np.array([reply])
        logits = reference(source, {"input_ids": ids, "attention_mask": np.ones_like(ids), **empty})["logits"]
        assert reply == prompt + logits[0, len(prompt) - 1 : -1].argmax(-1).tolist()


def test_the_picture_of_the_manual_has_no_seams():
    source = onnxsplit.example("upscaler", "model.onnx")
    onnxsplit.split(source, "out", devices=4, dim={"batch": 1, "height": 1024, "width": 1024})
    names = run(blocks_of("tasks/large-picture.md"))
    want = reference(source, {"picture": names["picture"]})["upscaled"]
    np.testing.assert_allclose(names["upscaled"], want, atol=1e-4)


def test_a_checkpoint_becomes_running_stages():
    pytest.importorskip("torch", reason="PyTorch is too large to install for one test")
    assert run(blocks_of("tasks/pytorch.md"))["y"].shape == (8, 512)
