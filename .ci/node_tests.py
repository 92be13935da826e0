"""Write the backend tests of the installed onnx package out as files, once, and print their folder.

    node_tests.py CACHE

The package holds its node tests as code. runtime's TestBackend reads them in the usual layout.
"""

import json
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase


def serialize(value: Any, declared: onnx.ValueInfoProto) -> bytes:
    if isinstance(value, onnx.TensorProto):
        return value.SerializeToString()
    if declared.type.HasField("sequence_type"):
        return numpy_helper.from_list(value).SerializeToString()
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value).SerializeToString()
    return numpy_helper.from_array(np.asarray(value)).SerializeToString()


def write(case: TestCase, folder: Path) -> None:
    assert case.model and case.data_sets
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    inputs, outputs = case.data_sets[0]
    for kind, values, ports in ("input", inputs, case.model.graph.input), ("output", outputs, case.model.graph.output):
        for i, (value, declared) in enumerate(zip(values, ports, strict=False)):
            (data / f"{kind}_{i}.pb").write_bytes(serialize(value, declared))


def main(cache: Path) -> None:
    folder = cache / f"backend-tests-{onnx.__version__}-{ml_dtypes.__version__}"
    if not folder.exists():
        draft = folder.with_name(folder.name + ".draft")
        shutil.rmtree(draft, ignore_errors=True)
        with warnings.catch_warnings(action="ignore"):  # the cases overflow and divide by zero on purpose
            for case in collect_testcases(None):
                write(case, draft / "node" / case.name)
        shutil.copytree(Path(onnx.__file__).parent / "backend/test/data/simple", draft / "simple")
        draft.rename(folder)
    print(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
