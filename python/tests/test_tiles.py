"""Tiles give what ONNX Runtime gives for the whole picture, at any size that the source takes."""

import numpy as np
import onnx
import onnxsplit
import pytest
from conftest import parse, reference
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

LAYERS = [
    "Conv<pads=[1,1,1,1]>({x}, w)",
    "Conv<strides=[2,1], pads=[2,1,0,1]>({x}, w)",
    "Conv<dilations=[2,1]>({x}, w)",
    'Conv<strides=[2,2], auto_pad="SAME_LOWER">({x}, w)',
    "ConvTranspose<strides=[2,2], pads=[1,1,0,0], output_padding=[1,0]>({x}, w)",
    "MaxPool<kernel_shape=[3,3], strides=[2,1], pads=[1,1,1,1], ceil_mode=1>({x})",
    "AveragePool<kernel_shape=[2,2], strides=[2,1]>({x})",
    'Pad<mode="reflect">({x}, pads)',
    'Pad<mode="edge">({x}, pads)',
    "Resize({x}, , twice)",
    'Resize<mode="cubic">({x}, , twice)',
    'Resize<mode="linear">({x}, , uneven)',
    'Resize<mode="linear", coordinate_transformation_mode="align_corners">({x}, , twice)',
    "Resize({x}, , uneven)",
    "InstanceNormalization<epsilon=0.1>({x}, gain, gain)",
    "GlobalMaxPool({x})",
    "GlobalAveragePool({x})",
]


def network(rng, first):
    """Returns a few layers, which begin with a given one. A statistic is added to what it is taken of."""
    body = "v0 = Conv<pads=[1,1,1,1]>(x, w)\n"
    layers = [first, *rng.choice(LAYERS, 3)]
    for i, layer in enumerate(layers):
        last = f"Add(v{i}, t{i})" if layer.startswith("Global") else f"Tanh(t{i})"
        body += f"t{i} = {layer.format(x=f'v{i}')}  v{i + 1} = {last}\n"
    return parse(
        f"g (float[N,4,H,W] x) => (float[N,4,?,?] v{len(layers)}) {{ {body} }}",
        w=rng.standard_normal((4, 4, 3, 3), np.float32) / 6,
        gain=rng.standard_normal(4, np.float32),
        pads=np.array([0, 0, 2, 1, 0, 0, 1, 0]),
        twice=np.array([1, 1, 2, 2], np.float32),
        uneven=np.array([1, 1, 1.75, 1.5], np.float32),
    )


@pytest.mark.parametrize("seed", range(len(LAYERS)))
def test_tiles_agree_at_any_size(seed):
    rng = np.random.default_rng(seed)
    model = network(rng, LAYERS[seed])
    onnx.save(model, "m.onnx")
    sizes = {"N": 1, "H": 256, "W": 24}
    manifest = onnxsplit.split("m.onnx", "out", devices=2 + seed % 3, passes="split-space", dim=sizes)
    assert manifest.rewrites and manifest.check.basis == "proof"
    ran = 0
    with onnxsplit.Pipeline("out") as pipeline:
        for height in [1, 2, 3, 5, 8, 13, 30, 47, 101]:
            feed = {"x": rng.standard_normal((1 + height % 2, 4, height, 21), np.float32)}
            try:
                want = reference(model, feed)
            except (Fail, InvalidArgument, RuntimeException):
                continue
            got, ran = pipeline.run(feed), ran + 1
            for name, array in want.items():
                assert got[name].shape == array.shape
                np.testing.assert_allclose(got[name], array, rtol=0, atol=1e-4, err_msg=f"{height} rows")
    assert ran >= 3
