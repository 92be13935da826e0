"""A case of the sweep, and the operands that cases are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
OTHER_DOMAINS = {
    "com.microsoft": 1,
    "com.microsoft.nchwc": 1,
    "ai.onnx.ml": 3,
    "ai.onnx.preview": 1,
    "ai.onnx.preview.training": 1,
}
rng = np.random.default_rng(0)


@dataclass
class Fed:
    """An operand that is fed although it follows a weight."""

    value: Array


@dataclass
class Case:
    """A small model. Its operands are those that are fed and then its weights, with None for an omitted one.

    `op` is an operator, after its domain if it has one, or else nodes in ONNX's text that make y0... of x0...
    """

    name: str
    op: str
    fed: Sequence[Array | None]
    weights: Sequence[Array | Fed | None] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    opset: int = 23
    ml_opset: int = OTHER_DOMAINS["ai.onnx.ml"]
    tolerance: float = 2e-3  # of the largest result

    def operands(self) -> dict[str, Array | Fed | None]:
        return {f"x{i}": x for i, x in enumerate([*(x if x is None else Fed(x) for x in self.fed), *self.weights])}

    def feed(self) -> dict[str, Array]:
        return {name: x.value for name, x in self.operands().items() if isinstance(x, Fed)}

    def nodes(self, results: list[str]) -> list[onnx.NodeProto]:
        if "=" in self.op:
            return list(onnx.parser.parse_graph(f"g () => () {{ {self.op} }}").node)
        domain, _, op = self.op.rpartition(".")
        names = ["" if x is None else name for name, x in self.operands().items()]
        return [helper.make_node(op, names, results, domain=domain, **self.attributes)]

    def model(self) -> onnx.ModelProto:
        results = [f"y{i}" for i in range(self.outputs)]
        nodes = self.nodes(results)
        graph = helper.make_graph(
            nodes,
            "sweep",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in self.feed().items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [numpy_helper.from_array(x, name) for name, x in self.operands().items() if isinstance(x, np.ndarray)],
        )
        versions = OTHER_DOMAINS | {"": self.opset, "ai.onnx.ml": self.ml_opset}
        opsets = [helper.make_opsetid(domain, versions[domain]) for domain in {""} | {node.domain for node in nodes}]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def floats(*shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def shares(*shape: int) -> Array:
    """Returns numbers between 0 and 1."""
    return rng.uniform(0.01, 0.99, shape).astype(np.float32)


def whole(limit: int, *shape: int, dtype: type = np.int64) -> Array:
    return np.asarray(rng.integers(0, limit, shape, np.uint8 if limit <= 256 else np.int64)).astype(dtype)


def codes(*shape: int) -> Array:
    return whole(256, *shape, dtype=np.uint8)


def signed_codes(*shape: int) -> Array:
    """Returns codes of 7 bits, whose products ONNX Runtime does not saturate without VNNI."""
    return whole(128, *shape, dtype=np.int8) - np.int8(64)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def real(value: float) -> Array:
    return np.array(value, np.float32)
