"""Splits in the engines that serve them. Those for Triton need ONNXSPLIT_TRITON, a prefix from .ci/triton.sh."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxsplit
import pytest
from conftest import assert_close, mlp, parse, reference, rename, rows
from onnxsplit import export

TRITON = Path(os.environ.get("ONNXSPLIT_TRITON", ""))
needs_triton = pytest.mark.skipif("ONNXSPLIT_TRITON" not in os.environ, reason="ONNXSPLIT_TRITON is not set")
TYPES = {"FP32": np.float32, "INT64": np.int64, "BYTES": object}
ODD = 'a "name" } \\ \n é'


def awkward():
    """Has what Triton has no direct form for: scalars, strings, empty values, and ports that no node joins."""
    text = """g (float[N,64] x, float scale, float[2] unused, int64[2] kept, string[2] words, float[P,64] past)
        => (float[N,64] y, float top, int64[2] kept, string[2] same, float[64,64] fixed, float[P,64] empty) {
        a = MatMul(x, u)  top = ReduceMax<keepdims=0>(a)  b = MatMul(a, v)  c = Mul(b, top)  y = Mul(c, scale)
        same = Identity(words)  fixed = Neg(w)  empty = Relu(past) }"""
    rng = np.random.default_rng(0)
    model = rename(parse(text, **{name: rng.standard_normal((64, 64), np.float32) for name in "uvw"}), "a", ODD)
    feed = {"x": rows(), "scale": np.array(3, np.float32), "unused": np.zeros(2, np.float32), "kept": np.array([4, 5])}
    return model, {**feed, "words": np.array(["é", ""], object), "past": np.zeros((0, 64), np.float32)}


@pytest.fixture
def cases():
    """Splits each model into the folder of its name, and returns the feeds and the source's outputs."""
    model, feed = awkward()
    pins = {"b": 1, "c": 1, "y": 1, "fixed": 2}
    for node in model.graph.node:
        node.name = node.output[0] if node.output[0] != ODD else "a"
    onnxsplit.split(model, "awkward", pin={node.name: pins.get(node.name, 0) for node in model.graph.node})
    plain = rename(mlp(width=256), "x", ODD)
    onnxsplit.split(plain, "model", devices=2, passes="split-matmul", memory="64MiB", dim={"batch": 3})
    batch = {ODD: rows(width=256)}
    return {"awkward": (feed, reference(model, feed)), "model": (batch, reference(plain, batch))}


def assert_same(got, want):
    """A scalar passes with the shape [1]."""
    assert got.keys() == want.keys()
    for name, array in want.items():
        if array.dtype == np.float32 and array.size:
            assert_close({name: got[name]}, {name: np.atleast_1d(array)})
        else:
            np.testing.assert_array_equal(got[name], array, strict=True)


@contextmanager
def serving(repository):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    server = subprocess.Popen([TRITON / "bin/tritonserver", f"--model-repository={repository}", *flags])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path, document=None):
        with opener.open(f"http://127.0.0.1:{port}/v2/{path}", document and json.dumps(document).encode(), 60) as reply:
            return json.loads(reply.read() or "null")

    try:
        for _ in range(1200):
            assert server.poll() is None, "Triton refused the repository"
            try:
                call("health/ready")
                break
            except OSError:
                time.sleep(0.1)
        yield call
    finally:
        server.terminate()
        server.wait()


def infer(call, model, feed):
    names = {np.dtype(dtype): name for name, dtype in TYPES.items()}
    inputs = [
        {"name": name, "datatype": names[array.dtype], "shape": array.shape or [1], "data": array.ravel().tolist()}
        for name, array in feed.items()
    ]
    outputs = call(f"models/{model}/infer", {"inputs": inputs})["outputs"]
    return {o["name"]: np.array(o.get("data", []), TYPES[o["datatype"]]).reshape(o["shape"]) for o in outputs}


@needs_triton
def test_a_request_through_the_ensemble_gets_the_sources_result(cases):
    export("model", "repository", backend="python")
    export("awkward", "repository", backend="python", name="awkward")
    with serving(Path("repository").resolve()) as call:
        for name, (feed, want) in cases.items():
            assert_same(infer(call, name, feed), want)
    # What the server left behind is not the user's.
    assert set(export("model", "repository", gpus=[5, 3]).values()) == {3, 5}


def configuration(path):
    """Reads a config.pbtxt by Triton's schema."""
    program = """if True:
        import sys
        from google.protobuf import json_format, text_format
        from tritonclient.grpc.model_config_pb2 import ModelConfig
        print(json_format.MessageToJson(text_format.Parse(sys.stdin.read(), ModelConfig())))"""
    text = Path(path, "config.pbtxt").read_bytes()
    return json.loads(subprocess.check_output([TRITON / "bin/python", "-I", "-c", program], input=text))


def as_triton(ports):
    """Describes ports as the onnxruntime backend demands them."""
    types = {"tensor(float)": "TYPE_FP32", "tensor(int64)": "TYPE_INT64", "tensor(string)": "TYPE_STRING"}
    sizes = [[str(size) if isinstance(size, int) else "-1" for size in port.shape] or ["1"] for port in ports]
    return [{"name": port.name, "dataType": types[port.type], "dims": dims} for port, dims in zip(ports, sizes)]


@needs_triton
def test_the_onnxruntime_form_keeps_to_the_schema_and_to_its_models(cases):
    for name, (feed, want) in cases.items():
        export(name, "repository", name=name)
        export(name, "python", name=name, backend="python")
        ensemble = configuration(f"repository/{name}")
        assert ensemble == configuration(f"python/{name}")  # which a real server runs
        stages, values = json.loads(Path(name, "manifest.json").read_text())["stages"], dict(feed)
        for step in ensemble["ensembleScheduling"]["step"]:
            config = configuration(path := f"repository/{step['modelName']}")
            device = stages[int(path[-2:])]["device"]
            place = {"kind": "KIND_CPU"} if device is None else {"kind": "KIND_GPU", "gpus": [device]}
            assert (config["backend"], config["instanceGroup"]) == ("onnxruntime", [{"count": 1, **place}])
            onnx.checker.check_model(f"{path}/1/model.onnx")
            session = onnxruntime.InferenceSession(f"{path}/1/model.onnx")
            assert config["input"] == as_triton(session.get_inputs())
            assert config["output"] == as_triton(session.get_outputs())
            results = session.run(list(step["outputMap"]), {k: values[v] for k, v in step["inputMap"].items()})
            values.update(zip(step["outputMap"].values(), results))
        assert_same({port["name"]: np.atleast_1d(values[port["name"]]) for port in ensemble["output"]}, want)


def write_decoder(folder, layers=2, heads=4, head=16, words=96):
    """Writes an export for GenAI. Its attention reads the caches that it returns."""
    width, rng = heads * head, np.random.default_rng(1)
    weights = {"table": rng.standard_normal((words, width), np.float32)}
    weights |= {"split": np.array([0, 0, heads, head]), "join": np.array([0, 0, width])}
    weights["head"] = rng.standard_normal((width, words), np.float32)
    inputs, outputs, body = "", "", "h0 = Gather(table, input_ids)"
    for i in range(layers):
        weights |= {f"w{p}{i}": rng.standard_normal((width, width), np.float32) / 6 for p in "qkvo"}
        for p in "qkv":
            body += f" a{p}{i} = MatMul(h{i}, w{p}{i}) b{p}{i} = Reshape(a{p}{i}, split)"
            body += f" {p}{i} = Transpose<perm=[0,2,1,3]>(b{p}{i})"
        for p in "kv":
            inputs += f", float[B,{heads},P,{head}] past_{i}_{p}"
            outputs += f", float[B,{heads},T,{head}] present_{i}_{p}"
            body += f" present_{i}_{p} = Concat<axis=2>(past_{i}_{p}, {p}{i})"
        body += f""" t{i} = Transpose<perm=[0,1,3,2]>(present_{i}_k) s{i} = MatMul(q{i}, t{i}) p{i} = Softmax(s{i})
            c{i} = MatMul(p{i}, present_{i}_v) d{i} = Transpose<perm=[0,2,1,3]>(c{i}) e{i} = Reshape(d{i}, join)
            o{i} = MatMul(e{i}, wo{i}) h{i + 1} = Add(h{i}, o{i})"""
    text = f"""g (int64[B,S] input_ids{inputs}) => (float[B,S,{words}] logits{outputs}) {{
        {body} logits = MatMul(h{layers}, head) }}"""
    decoder = {
        "filename": "decoder.onnx",
        "head_size": head,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "inputs": {"past_key_names": "past_%d_k", "past_value_names": "past_%d_v"},
        "outputs": {"present_key_names": "present_%d_k", "present_value_names": "present_%d_v"},
    }
    tokens = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0, "vocab_size": words}
    config = {"model": {"type": "llama", "context_length": 24, "decoder": decoder, **tokens}}
    Path(folder).mkdir()
    Path(folder, "genai_config.json").write_text(json.dumps(config))
    model = parse(text, **weights)
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, f"{folder}/decoder.onnx")


def generate(folder):
    genai = pytest.importorskip("onnxruntime_genai")
    model = genai.Model(folder)
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.append_tokens([5, 17, 40])
    while not generator.is_done():
        generator.generate_next_token()
    return list(generator.get_sequence(0))


@pytest.mark.parametrize(
    "options",
    [
        {"devices": 3},
        {"devices": 2, "passes": "split-matmul"},
        {"devices": 2, "passes": "split-matmul,split-gather", "max_tensor": "4KiB"},
        {"pin": {"present_0_k": 0, "t0": 1}, "passes": "none"},
        {"devices": 2, "memory": "64MiB", "dim": {"B": 1, "S": 3, "P": 20}},
    ],
    ids=["layers", "heads", "heads in pieces", "a later stage reads a cache", "limit"],
)
def test_genai_generates_from_a_split_what_it_does_from_the_source(options):
    write_decoder("export")
    onnxsplit.split("export", "out", **options)
    assert json.loads(Path("out/genai_config.json").read_text())["model"]["type"] == "decoder-pipeline"
    want = generate("export")
    assert len(set(want)) > 8
    assert generate("out") == want
