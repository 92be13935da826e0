"""What a Python user does without onnxsplit, with onnx and ONNX Runtime.

peer.py split MODEL DIR DEVICES [INPUTS]    cut between nodes; with INPUTS, check the stages too
peer.py run MODEL INPUTS THREADS REPEAT     print the best of so many warm runs, in seconds
"""

import bisect
import sys
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.utils import Extractor


def cut(nodes: list[Any], sizes: dict[str, int], devices: int) -> list[list[Any]]:
    """Returns the runs of nodes, in the file's order, that make the fullest device least full."""

    def pack(limit: int) -> list[list[Any]]:
        groups: list[list[Any]] = [[]]
        held: set[str] = set()
        load = 0
        for node in nodes:
            weights = sizes.keys() & set(node.input)
            if groups[-1] and load + sum(sizes[name] for name in weights - held) > limit:
                groups.append([])
                held, load = set(), 0
            groups[-1].append(node)
            load += sum(sizes[name] for name in weights - held)
            held |= weights
        return groups

    limits = range(max(sizes.values()), sum(sizes.values()) + 1)
    return pack(limits[bisect.bisect_left(limits, True, key=lambda limit: len(pack(limit)) <= devices)])


def split(path: Path, folder: Path, devices: int) -> list[Path]:
    model = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False))
    onnx.load_external_data_for_model(model, str(path.parent))
    graph, extractor = model.graph, Extractor(model)
    width = onnx.helper.tensor_dtype_to_np_dtype
    sizes = {t.name: int(np.prod(t.dims)) * width(t.data_type).itemsize for t in graph.initializer}
    groups = cut(list(graph.node), sizes, devices)
    folder.mkdir()
    for i, group in enumerate(groups):
        made = {name for node in group for name in node.output}
        inputs = {name for node in group for name in node.input} - made - sizes.keys() - {""}
        later = {name for rest in groups[i + 1 :] for node in rest for name in node.input}
        outputs = made & (later | {v.name for v in graph.output})
        stage = extractor.extract_model(sorted(inputs), sorted(outputs))
        onnx.save(stage, folder / f"{i}.onnx", save_as_external_data=True, location=f"{i}.data")
    return [folder / f"{i}.onnx" for i in range(len(groups))]


def run_once(path: Path, values: dict[str, Any]) -> dict[str, Any]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # quicker for one run
    session = onnxruntime.InferenceSession(path, options)
    results = session.run(None, {v.name: values[v.name] for v in session.get_inputs()})
    return {v.name: result for v, result in zip(session.get_outputs(), results, strict=True)}


def check(model: Path, stages: list[Path], values: dict[str, Any]) -> None:
    expected = run_once(model, values)
    for stage in stages:
        values |= run_once(stage, values)
    for name, want in expected.items():
        if np.abs(values[name] - want).max() > 1e-2 * np.abs(want).max():
            sys.exit(f"{name} differs")


def warm(model: str, inputs: str, threads: str, repeat: str) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session, feed = onnxruntime.InferenceSession(model, options), dict(np.load(inputs))
    return min(timeit.repeat(lambda: session.run(None, feed), number=1, repeat=int(repeat)))


def main() -> None:
    onnxruntime.set_default_logger_severity(4)
    match sys.argv[1:]:
        case ["split", model, folder, devices, *inputs]:
            stages = split(Path(model), Path(folder), int(devices))
            for path in inputs:
                check(Path(model), stages, dict(np.load(path)))
        case ["run", *arguments]:
            print(warm(*arguments))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
