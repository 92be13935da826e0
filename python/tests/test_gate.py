"""Gates, against the figures that NumPy takes from ONNX Runtime's outputs."""

import numpy as np
import onnx
import onnxruntime
import onnxsplit
import pytest
from conftest import mlp, rows
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static


def feeds(count=12):
    return ({"x": rows(seed)} for seed in range(count))


def outputs_of(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return [session.run(None, feed)[0].astype(np.float64) for feed in feeds()]


class Calibration(CalibrationDataReader):
    def __init__(self):
        self.feeds = feeds(4)

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize(
    "quantize",
    [
        # With signed weights, ONNX Runtime's sums saturate on processors without VNNI.
        lambda a, b: quantize_dynamic(a, b, weight_type=QuantType.QUInt8),
        lambda a, b: quantize_static(a, b, Calibration(), quant_format=QuantFormat.QDQ),
        lambda a, b: quantize_static(a, b, Calibration(), quant_format=QuantFormat.QOperator),
    ],
    ids=["dynamic", "qdq", "operators"],
)
def test_a_gate_turns_at_the_true_figure(quantize):
    onnx.save(model := mlp(), "a.onnx")
    quantize("a.onnx", "b.onnx")
    pairs = list(zip(outputs_of("a.onnx"), outputs_of("b.onnx"), strict=True))
    sqnrs = [10 * np.log10((a**2).sum() / ((a - b) ** 2).sum()) for a, b in pairs]
    assert onnxsplit.assert_equivalent("a.onnx", "b.onnx", inputs=feeds(), min_sqnr=min(sqnrs) - 0.1).basis == "data"
    result = onnxsplit.compare("a.onnx", "b.onnx", inputs=feeds(), min_sqnr={"y": min(sqnrs) + 0.1})
    assert result.verdict == "different"
    assert result.outputs[0].worst_set.replace("\\", "/") == f"inputs/{np.argmin(sqnrs)}.npz"
    assert result.outputs[0].top1 == pytest.approx(np.mean([a.argmax(-1) == b.argmax(-1) for a, b in pairs]))
    products = {node.name or node.output[0] for node in model.graph.node if node.op_type == "MatMul"}
    assert products <= {layer.node for layer in result.layers}
    with pytest.raises(AssertionError, match="dB of its own"):
        onnxsplit.assert_equivalent("a.onnx", "b.onnx", inputs=feeds(), min_cosine=1)


def test_a_whole_run_from_elsewhere():
    onnx.save(mlp(), "a.onnx")
    saved = [{"y": y.astype(np.float16)} for y in outputs_of("a.onnx")]
    assert onnxsplit.compare("a.onnx", iter(saved), inputs=feeds(), min_sqnr=60).input_sets == len(saved)
    assert not onnxsplit.compare("a.onnx", reversed(saved), inputs=feeds(), min_sqnr=60)


def test_no_data_is_no_pass():
    with pytest.raises(onnxsplit.BadInputError, match="no input set"):
        onnxsplit.compare(mlp(), mlp(), inputs=feeds(0), min_cosine=0.5)
