import json
import os
import pickle
import re
import subprocess
import sysconfig
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxsplit
import pytest
from conftest import assert_close, mlp, parse, reference, rename, rows
from onnxsplit import _process, options


def test_the_command_is_installed_beside_python():
    assert Path(_process._binary()).parent.samefile(sysconfig.get_path("scripts"))


@pytest.mark.parametrize(
    ("command", "keywords", "others"),
    [
        ("split", options.SplitOptions, {"output", "example"}),
        ("compare", options.CompareOptions, set()),
        ("export", options.ExportOptions, {"output"}),
        ("run", options.RunOptions, {"output", "inputs"}),
    ],
)
def test_every_flag_is_a_keyword(command, keywords, others):
    usage = subprocess.check_output([_process._binary(), command, "--help"], text=True)
    flags = {flag.replace("-", "_") for flag in re.findall(r"^  (?:-\w, |    )--([\w-]+)", usage, re.MULTILINE)}
    assert flags - others - {"help", "json"} == set(keywords.__annotations__)


def test_split_returns_the_manifest(transformer):
    manifest = onnxsplit.split(transformer, "out", devices=3, memory="1GiB", dim={"batch": 2, "sequence": 5})
    assert manifest.raw == json.loads(Path("out/manifest.json").read_text())
    assert [device.capacity_bytes for device in manifest.devices] == [2**30] * 3
    assert manifest.costed_at[0].shape == [2, 5]
    assert manifest.inputs[0].shape == ["batch", "sequence"]
    assert 0 < manifest.plan.bound <= manifest.plan.value == max(device.peak_bytes for device in manifest.devices)
    assert manifest.check.verdict == "equal"
    assert onnxsplit.inspect("out").split == manifest


def test_lists_dicts_and_switches_become_flags():
    passes = ["split-matmul", "split-gather"]
    plan = onnxsplit.split(mlp(), devices=2, passes=passes, shape={"x": (7, 64)}, dry_run=True, goal=None)
    assert {rewrite.pass_ for rewrite in plan.rewrites} == {"split-matmul"}
    assert plan.costed_at[0].shape == [7, 64]
    assert os.listdir() == []
    assert onnxsplit.split(mlp(), "out", devices=2, no_verify=True).check is None
    assert onnxsplit.split(mlp(), "out", devices=2, no_verify=False).check

    assert not onnxsplit.compare(mlp(), rename(mlp(), "y", "z"))
    assert onnxsplit.compare(mlp(), rename(mlp(), "y", "z"), map={"y": "z"}, range={"x": (-2, -1)})
    assert onnxsplit.compare(mlp(), mlp("LeakyRelu"), atol={"y": 0.5})


def test_a_decoder_and_a_kept_plan():
    speech = onnxsplit.example("speech")
    decoded = onnxsplit.split(speech, "out", devices=2, ctc_decode="logits", ctc_beam_width=3, ctc_top_paths=2)
    assert [port.shape[1] for port in decoded.outputs if port.name == "ctc_labels"] == [2]
    first = onnxsplit.split(mlp(), "first", devices=2, cut=["a"])
    assert onnxsplit.split(mlp(), "second", plan=Path("first")).stages == first.stages


def test_a_model_in_memory_splits_like_its_file_and_stays_as_it_was(transformer):
    model = onnx.load(transformer)
    before = model.SerializeToString()
    onnxsplit.split(model, "memory", devices=2, no_verify=True)
    onnxsplit.split(transformer, "file", devices=2, no_verify=True)
    assert model.SerializeToString() == before
    for name in set(os.listdir("file")) - {"report.html"}:
        assert Path("memory", name).read_bytes() == Path("file", name).read_bytes(), name


def test_weights_in_typed_fields_constants_and_subgraphs():
    table = ",".join(map(str, range(2048)))
    model = parse(f"""g (bool flag, float[2048] x) => (float[2048] y) {{
        c = Constant<value = float[2048] {{{table}}}>()
        y = If<then_branch = t () => (float[2048] p) <float[2048] w = {{{table}}}> {{ s = Add(x, w)  p = Mul(s, c) }},
               else_branch = e () => (float[2048] q) {{ q = Neg(x) }}>(flag) }}""")
    feed = {"flag": np.array(True), "x": np.ones(2048, np.float32)}
    assert_close(onnxsplit.run(model, feed).outputs, reference(model, feed))


@pytest.mark.skipif(not os.environ.get("ONNXSPLIT_LARGE"), reason="set ONNXSPLIT_LARGE=1 to spend 4 GB of memory")
def test_a_model_over_2_gib():
    tables, length = "abcde", 2**27
    lookups = " ".join(f"{name}1 = Gather({name}, i)" for name in tables)
    model = parse(f"g (int64[1] i) => (float[1] y) {{ {lookups} y = Sum(a1, b1, c1, d1, e1) }}")
    for k, name in enumerate(tables):
        raw = np.full(length, 2**k, np.float32).tobytes()
        model.graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT, dims=[length], raw_data=raw)
    assert onnxsplit.split(model, "out", devices=2).source_weight_bytes == 5 * 4 * length
    assert onnxsplit.Pipeline("out").run({"i": np.array([length - 1])})["y"] == [31]
    assert all(len(weight.raw_data) == 4 * length for weight in model.graph.initializer)


def test_a_model_whose_weights_were_not_loaded():
    onnx.save(mlp(), "m.onnx", save_as_external_data=True)
    with pytest.raises(onnxsplit.BadInputError, match="give the model's path"):
        onnxsplit.inspect(onnx.load("m.onnx", load_external_data=False))


@pytest.mark.parametrize("name", ["file", "allow_pickle", "../a/b:0", "a=b", "--json", "x.npy", "é\\ \n", "a\0b"])
def test_arrays_with_any_name(name):
    model = rename(rename(mlp(), "x", name), "y", name + name)
    want = reference(mlp(), {"x": rows()})["y"]
    assert_close(onnxsplit.run(model, {name: rows()}).outputs, {name + name: want})
    assert onnxsplit.compare(model, {name + name: want}, inputs={name: rows()})


def test_arrays_of_other_types():
    model = parse("g (string[2] s, bfloat16[2] h) => (string[2] t, float[2] f) { t = Identity(s) f = Cast<to=1>(h) }")
    feed = {"s": np.array(["a", "é"], object), "h": np.array([1.5, -3], ml_dtypes.bfloat16)}
    with pytest.warns(UserWarning, match='"h" was converted'):
        outputs = onnxsplit.run(model, feed).outputs
    assert (outputs["t"].tolist(), outputs["f"].tolist()) == (["a", "é"], [1.5, -3])


def test_several_input_sets():
    np.savez("x.npz", x=rows(2))
    inputs = [{"x": rows(0)}, {"x": rows(1)}, Path("x.npz")]
    assert onnxsplit.compare(mlp(), mlp(), inputs=inputs, atol=0.1).input_sets == 3  # a gate adds none of its own


def test_paths_that_begin_with_a_dash():
    onnx.save(mlp(), "--help")
    np.savez("-i.npz", x=rows())
    assert onnxsplit.split("--help", "-o", devices=2, inputs="-i.npz").check
    assert onnxsplit.compare("--help", "-o")


def test_fields_from_a_later_version_are_kept_aside():
    raw = {"verdict": "equal", "new": 1, "outputs": [{"name": "y", "pass": True, "newer": [2]}]}
    result = onnxsplit.Comparison.from_json(raw)
    assert result.outputs[0].pass_ and result.outputs[0].raw["newer"] == [2]
    assert (result.notes, result.divergence, result.regions) == ([], None, 0)


def test_different():
    assert onnxsplit.compare(mlp(), mlp("Elu")).divergence.b.op == "Elu"
    with pytest.raises(AssertionError, match="the models part at Relu") as raised:
        onnxsplit.assert_equivalent(mlp(), mlp("Elu"))
    assert isinstance(raised.value, onnxsplit.DifferentError)
    assert not pickle.loads(pickle.dumps(raised.value)).comparison.outputs[0].pass_


def test_bad_input():
    with pytest.raises(onnxsplit.BadInputError, match="absent.onnx"):
        onnxsplit.inspect("absent.onnx")
    with pytest.raises(onnxsplit.BadInputError, match="unknown flag: --device"):
        onnxsplit.split(mlp(), "out", device=2)
    with pytest.raises(TypeError, match="got a bytes"):
        onnxsplit.inspect(mlp().SerializeToString())


def test_does_not_fit():
    with pytest.raises(onnxsplit.DoesNotFitError, match="does not fit") as raised:
        onnxsplit.split(mlp(), "out", devices=2, memory=10_000, dim={"batch": 1})
    assert onnxsplit.split(mlp(), "out", devices=2, memory=raised.value.remedy.enough_memory_bytes, dim={"batch": 1})


def test_undecided():
    model = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    with pytest.raises(onnxsplit.UndecidedError, match="lacks") as raised:
        onnxsplit.assert_equivalent(model, parse("g (float[4] x) => (float[4] y) { y = other.Unknown(x) }"))
    assert raised.value.comparison.verdict == "undecided"
