"""Control flow, sequences, strings, random numbers and training."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from bench.sweep.case import Case, floats, ints, real, shares, whole

ANY = float("inf")  # as a tolerance: runtimes draw other numbers


def control(n: int) -> Iterator[Case]:
    x, row, yes = floats(n, n), floats(n), np.array(True)
    text = """y0 = If(x0) <then_branch = t () => (float[?,?] a) { a = Neg(x1) },
        else_branch = e () => (float[?,?] b) { b = Abs(x1) }>"""
    yield Case("If", text, [yes, x])
    text = """y0, y1 = Loop(x0, x1, x2) <body = b (int64 i, bool go, float[?] s) => (bool on, float[?] t, float[?] u) {
        on = Identity(go) r = Gather(x3, i) t = Add(s, r) u = Neg(t) }>"""
    yield Case("Loop", text, [np.array(n), yes, row, x], outputs=2)
    text = """y0, y1 = Scan(x0, x1) <num_scan_inputs = 1, body = b (float[?] s, float[?] r) => (float[?] t, float[?] u) {
        t = Add(s, r) u = Neg(t) }>"""
    yield Case("Scan", text, [row, x], outputs=2)
    yield Case("SplitToSequence and back", "s = SplitToSequence(x0) y0 = ConcatFromSequence<axis=0>(s)", [x])
    text = """s = SplitToSequence(x0) t = SequenceMap(s) <body = b (float[?,?] r) => (float[?,?] u) { u = Neg(r) }>
        y0 = ConcatFromSequence<axis=0>(t)"""
    yield Case("SequenceMap", text, [x[: n // 4]])
    text = """e = SequenceEmpty() s = Loop(x0, x1, e) <body = b (int64 i, bool go, seq(float[?]) l) =>
        (bool on, seq(float[?]) m) { on = Identity(go) r = Gather(x2, i) m = SequenceInsert(l, r) }>
        y0 = ConcatFromSequence<axis=0, new_axis=1>(s)"""
    yield Case("SequenceInsert in a loop", text, [np.array(n // 4), yes, x])


def strings(n: int) -> Iterator[Case]:
    words = np.array([f"Word{i} of {i % 7} texts" for i in range(4 * n)])
    yield Case("StringConcat", "StringConcat", [words, words])
    yield Case("StringSplit", "StringSplit", [words], outputs=2)
    yield Case("StringNormalizer", "StringNormalizer", [words], [], {"case_change_action": "LOWER", "locale": "C"})
    yield Case("RegexFullMatch", "RegexFullMatch", [words], attributes={"pattern": r"\w+1 of [0-3].*"})
    form = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": r"\w+"}
    yield Case("Tokenizer", "com.microsoft.Tokenizer", [words], attributes=form)
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF", "ngram_counts": [0, 99]}
    pool = {"pool_int64s": [*range(99), *range(98)], "ngram_indexes": list(range(99 + 49))}
    yield Case("TfIdfVectorizer", "TfIdfVectorizer", [whole(99, n, 64)], attributes=grams | pool)
    for kind in ["PNG", "JPEG"]:
        file = io.BytesIO()
        Image.fromarray(whole(256, 8, 8, 3, dtype=np.uint8)).resize((n // 2, n // 2)).save(file, kind)
        yield Case(f"ImageDecoder, {kind}", "ImageDecoder", [np.frombuffer(file.getvalue(), np.uint8)])


def draws(n: int) -> Iterator[Case]:
    x = shares(n, n)
    for op in ["RandomNormalLike", "RandomUniformLike", "Bernoulli"]:
        yield Case(op, op, [x], opset=21, tolerance=ANY)
    yield Case("Multinomial", "Multinomial", [x], attributes={"sample_size": 8}, opset=21, tolerance=ANY)


def training(n: int) -> Iterator[Case]:
    x, step, domain = floats(n, n), [real(0.1), np.array(3)], "ai.onnx.preview.training"
    yield Case("Adam", f"{domain}.Adam", [*step, x, x, x, abs(x)], outputs=3)
    yield Case("Adagrad", f"{domain}.Adagrad", [*step, x, x, abs(x)], outputs=2)
    form = {"alpha": 0.9, "beta": 1.0, "mode": "standard", "norm_coefficient": 0.01}
    yield Case("Momentum", f"{domain}.Momentum", [*step, x, x, x], [], form, 2)
    yield Case("SoftmaxCrossEntropyLoss", "SoftmaxCrossEntropyLoss", [x, whole(n, n)])
    yield Case("NegativeLogLikelihoodLoss", "NegativeLogLikelihoodLoss", [x, whole(n, n)])
    yield Case("Dropout", "Dropout", [x], outputs=2)
    yield Case(
        "MaxUnpool",
        "MaxUnpool",
        [x[None], 2 * np.arange(n * n).reshape(1, n, n)],
        [ints(1, n, 2 * n)],
        {"kernel_shape": [2], "strides": [2]},
    )


FAMILIES = [control, strings, draws, training]
