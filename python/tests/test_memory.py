"""Holds what a plan promises against what its devices take in ONNX Runtime, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxsplit
import pytest
from conftest import parse, reference

ALLOWANCE = 8 << 20  # for ONNX Runtime's own tables
MEASURE = Path(__file__).parents[2] / "bench" / "memory.py"


def draw(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32) / 16


def tied_decoder():
    text = """g (int64[1,T] ids) => (float[1,T,24000] y) {
        e = Gather(table, ids)  h = MatMul(e, up)  r = Relu(h)  d = MatMul(r, down)  s = Add(d, e)
        turned = Transpose(table)  y = MatMul(s, turned) }"""
    feeds = [{"ids": np.zeros((1, length), np.int64)} for length in (8, 256)]
    return parse(text, table=draw(24000, 512), up=draw(512, 8192), down=draw(8192, 512)), feeds


def convolutions():
    text = """g (float[N,3,256,256] x) => (float[N,8,256,256] y) {
        a = Conv<pads=[1,1,1,1]>(x, u)  b = Relu(a)  c = Conv(b, v)  d = Tanh(c)  e = Add(d, b)  y = Conv(e, w) }"""
    return parse(text, u=draw(40, 3, 3, 3), v=draw(40, 40, 1, 1), w=draw(8, 40, 1, 1)), [{"x": draw(3, 3, 256, 256)}]


def residuals():
    text = """g (float[N,3,128,128] x) => (float[N,64,1,1] y) {
        a = Conv<pads=[1,1,1,1]>(x, u)  b = Conv(a, v)  c = Add(b, a)  d = Relu(c)
        e = Conv(d, w)  f = Add(d, e)  y = GlobalAveragePool(f) }"""
    weights = {"u": draw(64, 3, 3, 3), "v": draw(64, 64, 1, 1), "w": -draw(64, 64, 1, 1)}
    return parse(text, **weights), [{"x": draw(12, 3, 128, 128)}]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("make", [tied_decoder, convolutions, residuals])
@pytest.mark.parametrize("devices", [1, 3])
def test_the_least_memory_is_enough_and_not_far_too_much(make, devices):
    model, feeds = make()
    with pytest.raises(onnxsplit.DoesNotFitError) as refusal:
        onnxsplit.split(model, "out", devices=devices, memory=1, inputs=feeds)
    limit = refusal.value.remedy.enough_memory_bytes
    onnxsplit.split(model, "out", devices=devices, memory=limit, inputs=feeds)
    np.savez("inputs.npz", **feeds[-1])
    taken = int(subprocess.check_output([sys.executable, MEASURE, "out", "inputs.npz"]))
    assert limit / 2 < taken <= limit + ALLOWANCE


# Each takes more in ONNX Runtime than its operands and results show.
HUNGRY = {
    "a convolution that is fused with its quantizers": (
        """g (float[1,16,256,256] x) => (float[1,16,250,250] y) <float s = {0.1}, int8 z = {0}, uint8 u = {128}> {
        q = QuantizeLinear(x, s, u)  d = DequantizeLinear(q, s, u)  f = DequantizeLinear(w, s, z)  c = Conv(d, f)
        r = QuantizeLinear(c, s, u)  y = DequantizeLinear(r, s, u) }""",
        {"w": np.ones((16, 16, 7, 7), np.int8)},
        (1, 16, 256, 256),
    ),
    "a Gelu that is fused with its bias": (
        "g (float[N,T,64] x) => (float[N,T,64] y) { a = MatMul(x, u)  b = Add(a, c)  d = Gelu(b)  y = MatMul(d, v) }",
        {"u": draw(64, 512), "c": draw(512), "v": draw(512, 64)},
        (64, 256, 64),
    ),
    "products that are fused with their biases": (
        """g (float[64,512,256] x) => (float[64,512,256] y) {
        a = MatMul(x, u)  b = Add(a, c)  d = Neg(b)  e = Mul(d, b)  f = Tanh(e)  g = Add(f, e)  h = Mul(g, f)
        i = Add(h, e)  j = MatMul(i, u)  y = Add(j, c) }""",
        {"u": draw(256, 256), "c": draw(256)},
        (64, 512, 256),
    ),
    "groups that are blocks on some processors only": (
        """g (float[N,3,256,256] x) => (float[N,48,1,1] y) {
        a = Conv(x, u)  b = Conv<group=6, strides=[4,4]>(a, v)  y = GlobalAveragePool(b) }""",
        {"u": draw(48, 3, 1, 1), "v": draw(48, 8, 1, 1)},
        (4, 3, 256, 256),
    ),
    "a value whose size only a run shows": (
        """g (float[N,W] x) => (float[N,W] y)
        <int64[1] one = {1}, int64[1] end = {9999}, int64[1] zero = {0}, float[?,?] a, float[?,?] b, float[?,?] c,
         float[?,?] d, float[?,?] e, float[N,W] f> {
        r = Relu(x)  w = Shape<start=1>(r)  k = Sub(w, one)  a = Slice(r, zero, k, one)  b = Slice(r, k, end, one)
        c = Concat<axis=1>(b, a)  n = Shape<end=1>(c)  m = Sub(n, one)  d = Slice(c, zero, m)  e = Slice(c, m, end)
        f = Concat<axis=0>(e, d)  s = Add(r, f)  t = Neg(r)  u = Abs(t)  y = Add(s, u) }""",
        {},
        (2048, 2048),
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("case", HUNGRY)
def test_a_peak_counts_what_the_optimizer_makes_of_a_model(case):
    text, weights, shape = HUNGRY[case]
    feed = {"x": draw(*shape)}
    manifest = onnxsplit.split(parse(text, **weights), "out", devices=1, inputs=[feed], no_verify=True)
    np.savez("inputs.npz", **feed)
    taken = int(subprocess.check_output([sys.executable, MEASURE, "out", "inputs.npz"]))
    assert manifest.devices[0].peak_bytes / 2 < taken <= manifest.devices[0].peak_bytes + ALLOWANCE


SERVE = """
import numpy, onnxruntime, onnxsplit

def status(field):
    return 1024 * next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field))

feed, before = dict(numpy.load("inputs.npz")), status("VmRSS")
with onnxsplit.Pipeline("out") as pipeline:
    for _ in pipeline.stream([feed] * 12):
        pass
print(status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("make", [tied_decoder, convolutions])
def test_a_stream_keeps_to_the_limits(make):
    model, feeds = make()
    with pytest.raises(onnxsplit.DoesNotFitError) as refusal:
        onnxsplit.split(model, "out", devices=3, memory=1, inputs=feeds)
    limit = refusal.value.remedy.enough_memory_bytes
    onnxsplit.split(model, "out", devices=3, memory=limit, inputs=feeds, no_verify=True)
    np.savez("inputs.npz", **feeds[-1])
    ports = sum(array.nbytes for array in (feeds[-1] | reference(model, feeds[-1])).values())
    # The caller holds one result while the next is made.
    assert int(subprocess.check_output([sys.executable, "-c", SERVE])) <= 3 * (limit + ALLOWANCE) + 2 * ports
