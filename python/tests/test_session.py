"""A session against the source model, to which the caller feeds the state back."""

import itertools
import json
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxsplit
import pytest
import ray
from conftest import assert_close, parse, reference, watched
from onnxsplit import _device
from onnxsplit import ray as on_ray

WIDTH, HEADS, WORDS, LAYERS = 64, 4, 50, (0, 1)

GROUPED = """a#, "present.#.key", "present.#.value" = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=4>(
    q#, k#, v#, "past.#.key", "past.#.value", last, total)"""
PLAIN = """qs# = Reshape(q#, heads)  ks# = Reshape(k#, heads)  vs# = Reshape(v#, heads)
    qt# = Transpose<perm=[0,2,1,3]>(qs#)  kt# = Transpose<perm=[0,2,1,3]>(ks#)  vt# = Transpose<perm=[0,2,1,3]>(vs#)
    "present.#.key" = Concat<axis=2>("past.#.key", kt#)  "present.#.value" = Concat<axis=2>("past.#.value", vt#)
    kk# = Transpose<perm=[0,1,3,2]>("present.#.key")  s# = MatMul(qt#, kk#)  p# = Softmax(s#)
    c# = MatMul(p#, "present.#.value")  ct# = Transpose<perm=[0,2,1,3]>(c#)  a# = Reshape(ct#, flat)"""


def decoder(attention):
    """The last node looks `pick` up, so that a run can be made to fail after all state is renewed."""
    cache = 'float[batch,4,{0},head] "{1}.#.key", float[batch,4,{0},head] "{1}.#.value"'
    layer = f"q# = MatMul(h#, wq#)  k# = MatMul(h#, wk#)  v# = MatMul(h#, wv#)  {attention}  o# = MatMul(a#, wo#)"

    def each(text, between=", "):
        return between.join(text.replace("#", str(i)).replace("@", str(i + 1)) for i in LAYERS)

    text = f"""g (int64[batch,new] ids, int64[batch,total] mask, int64[1] pick, {each(cache.format("past", "past"))})
        => (float[batch,new,{WORDS}] logits, {each(cache.format("total", "present"))}) {{
        sum = ReduceSum<keepdims=0>(mask, axis)  less = Sub(sum, one)  last = Cast<to=6>(less)
        shape = Shape(mask)  length = Gather(shape, one)  total = Cast<to=6>(length)
        h0 = Gather(table, ids)  {each(layer + "  h@ = Add(h#, o#)", "  ")}
        scores = MatMul(h2, out)  least = ReduceMin<keepdims=0>(scores)  scales = Mul(least, zeros)
        [pick] bias = Gather(scales, pick)  logits = Add(scores, bias) }}"""
    rng = np.random.default_rng(0)
    shapes = {f"w{kind}{i}": (WIDTH, WIDTH) for kind in "qkvo" for i in LAYERS}
    shapes |= {"table": (WORDS, WIDTH), "out": (WIDTH, WORDS)}
    weights = {name: rng.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}
    constants = {"axis": [1], "one": 1, "heads": [0, 0, HEADS, WIDTH // HEADS], "flat": [0, 0, WIDTH]}
    model = parse(text, **weights, zeros=np.zeros(2, np.float32), **{k: np.array(v) for k, v in constants.items()})
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


class Source:
    """Makes the feeds of one conversation, and has the source's results and state."""

    def __init__(self, model, seed=0, batch=1):
        self.model, self.rng, self.batch, self.length = model, np.random.default_rng(seed), batch, 0
        empty = np.zeros((batch, HEADS, 0, WIDTH // HEADS), np.float32)
        self.state = {port.name: empty for port in model.graph.input if port.name.startswith("past")}

    def feed(self, tokens=1, pick=0):
        ids = self.rng.integers(WORDS, size=(self.batch, tokens))
        return {"ids": ids, "mask": np.ones((self.batch, self.length + tokens), np.int64), "pick": np.array([pick])}

    def check(self, session, tokens=1, give=False):
        feed = self.feed(tokens)
        want = reference(self.model, feed | self.state)
        assert_close(session.run(feed | (self.state if give else {})), {"logits": want["logits"]})
        self.state = {name: want[name.replace("past", "present")] for name in self.state}
        self.length += tokens


def split(attention, cut=False, context=12, **options):
    model = decoder(attention)
    dim = {"batch": 1, "new": 1, "past": context - 1, "total": context, "head": WIDTH // HEADS}
    passes = ["split-matmul" if cut else "none"]
    manifest = onnxsplit.split(model, "out", devices=2, dim=dim, passes=passes, no_verify=True, **options)
    assert [len(state.pieces) for state in manifest.state] == [2 if cut else 1] * 4
    assert {piece.in_place for state in manifest.state for piece in state.pieces} == {attention == GROUPED}
    return model


def buffers(session):
    return {name: _device._wrap(held.value).data_ptr() for name, held in session._held.items()}


attentions = pytest.mark.parametrize("attention", [GROUPED, PLAIN], ids=["in place", "concat"])


@attentions
@pytest.mark.parametrize(("cut", "memory"), [(False, None), (True, None), (True, "64MiB")])
def test_a_session_follows_the_source(runner, attention, cut, memory):
    model = split(attention, cut, memory=memory)
    source, wide = Source(model), Source(model, batch=3)
    with runner("out") as pipeline, pipeline.session() as session, pipeline.session() as other:
        assert [port.name for port in session.get_inputs()] == ["ids", "mask", "pick"]
        assert {array.shape for array in session.state().values()} == {(1, HEADS, 0, WIDTH // HEADS)}
        for tokens in [3, 1, 1, 1, 1, 1, 1, 4, 1, 20, 1]:  # past the planned length
            source.check(session, tokens)
            assert_close(saved := session.state(), source.state)
        before = {name: array.copy() for name, array in saved.items()}
        source.check(session)
        assert_close(saved, before)

        given = source.state
        before = {name: array.copy() for name, array in given.items()}
        source.check(other, give=True)
        source.check(other)
        source.check(session, give=True)
        assert_close(given, before)

        session.reset()
        for tokens in [2, 1, 1]:
            wide.check(session, tokens)
        feed = wide.feed() | session.state()
        assert_close(pipeline.run(feed), reference(model, feed))
    with pytest.raises(onnxsplit.BadInputError, match="closed"):
        session.run(source.feed())


def test_a_cache_keeps_its_buffers_up_to_the_planned_length():
    source = Source(split(GROUPED, cut=True, context=40))
    with onnxsplit.Pipeline("out") as pipeline, pipeline.session() as session:
        source.check(session, 4)
        capacities, moves = set(), 0
        while source.length < 40:
            before = buffers(session)
            source.check(session)
            moves += buffers(session) != before
            capacities |= {_device.shape_of(held.value)[2] for held in session._held.values()}
        assert (moves, capacities) == (3, {10, 22, 40})


@attentions
def test_the_host_neither_slices_nor_joins_state_for_a_token(attention, monkeypatch):
    source, seen, run = Source(split(attention, cut=True)), [], _device.Host.run

    def note(host, stage, inputs, *rest):
        outputs = run(host, stage, inputs, *rest)
        seen.extend(len(_device.shape_of(value)) for value in [*inputs, *outputs])
        return outputs

    with onnxsplit.Pipeline("out") as pipeline, pipeline.session() as session:
        source.check(session, 3)
        monkeypatch.setattr(_device.Host, "run", note)
        source.check(session)
        assert 4 not in seen  # which is the rank of state alone
        session.state()
        assert 4 in seen


@attentions
def test_sessions_overlap_across_devices(attention):
    model = split(attention)
    stages = onnxsplit.inspect("out").split.stages
    first, later = stages[0], next(stage for stage in stages if stage.device != stages[0].device)
    barrier, counts = threading.Barrier(2, timeout=30), {stage.file: itertools.count() for stage in stages}

    def meet(file, _inputs):
        if (file, next(counts[file])) in [(first.file, 1), (later.file, 0)]:
            barrier.wait()

    def converse(seed):
        source = Source(model, seed)
        with pipeline.session() as session:
            for tokens in [1 + seed, 1, 1, 1]:
                source.check(session, tokens)

    with watched(meet) as pipeline, ThreadPoolExecutor(4) as callers:
        list(callers.map(converse, range(4)))


@attentions
@pytest.mark.parametrize("memory", [None, "64MiB"])
def test_a_failed_run_leaves_the_state_or_says_that_it_is_lost(runner, attention, memory):
    source = Source(split(attention, cut=True, memory=memory))
    with runner("out") as pipeline, pipeline.session() as session:
        source.check(session, 3)
        for bad in {"ids": np.array([[0.5]])}, {"mask": np.ones(4, np.int64)}, {"past.0.key": np.zeros(3, np.float32)}:
            with pytest.raises(onnxsplit.BadInputError):
                session.run(source.feed() | bad)
        source.check(session)

        with pytest.raises(onnxsplit.DeviceError, match="out of data bounds") as failure:
            session.run(source.feed(pick=9))
        is_lost = isinstance(failure.value, onnxsplit.SessionLostError)
        assert is_lost == (attention == GROUPED or memory is not None)
        if is_lost:
            for use in session.state, lambda: session.run(source.feed()):
                with pytest.raises(onnxsplit.SessionLostError, match="out of data bounds"):
                    use()
        else:
            assert_close(session.state(), source.state)
        source.check(session, give=is_lost)
        source.check(session)


def test_an_interrupted_run_loses_the_session():
    source = Source(split(PLAIN))

    class Interrupted(Future):
        def result(self):
            raise KeyboardInterrupt

    with onnxsplit.Pipeline("out") as pipeline, pipeline.session() as session:
        start = session._start
        session._start = lambda *args: start(*args) and Interrupted()
        with pytest.raises(KeyboardInterrupt):
            session.run(source.feed())
        session._start = start
        with pytest.raises(onnxsplit.SessionLostError, match="interrupted"):
            session.run(source.feed())
        session.reset()
        source.check(session)


def test_under_a_limit_a_device_drops_old_state_before_its_next_stage():
    source, old, alive = Source(split(PLAIN, cut=True, memory="64MiB")), {}, []

    def note(file, _inputs):
        if file == last.file:
            alive.extend(name for name, value in old.items() if value())

    with watched(note) as pipeline, pipeline.session() as session:
        last = [stage for stage in pipeline.manifest.stages if stage.device == 0][-1]
        source.check(session, 3)
        piece = pipeline.manifest.state[0].pieces[0]
        old[piece.input] = weakref.ref(session._held[piece.input].value)
        source.check(session)
    assert piece.device == 0 and alive == []


@pytest.mark.parametrize("kind", ["float", "bfloat16"])
def test_fixed_state_starts_as_zeros_and_an_empty_output_replaces_none(runner, kind):
    number = {"float": 1, "bfloat16": 16}[kind]
    model = parse(
        f"""g (float[n,2] x, bool renew, {kind}[n,2] sum, float[k] first) => (float[n,2] y, {kind}[n,2] new_sum,
        float[m] new_first) {{ [a] wide = Cast<to=1>(sum)  [b] y = Add(x, wide)  [c] new_sum = Cast<to={number}>(y)
        [d] new_first = If<then_branch = t () => (float[m] p) {{ row = Reshape(x, flat)  p = Concat<axis=0>(first, row) }},
            else_branch = e () => (float[m] q) {{ q = Constant<value = float[0] {{}}>() }}>(renew) }}""",
        flat=np.array([-1]),
    )
    onnxsplit.split(model, "out", devices=2, state=["*=new_*"], no_verify=True)
    x = np.float32([[1, 2], [3, 4], [5, 6]])
    with runner("out") as pipeline, pipeline.session() as session:
        for count, renew in enumerate([True, False, False], 1):
            assert session.run(["y"], {"x": x, "renew": renew})[0].tolist() == (count * x).tolist()
        state = session.state()
    assert state["sum"].dtype == (np.float32 if kind == "float" else ml_dtypes.bfloat16)
    assert (state["sum"].tolist(), state["first"].tolist()) == ((3 * x).tolist(), x.ravel().tolist())


@attentions
def test_on_ray_a_token_moves_no_state_and_a_closed_session_leaves_none(cluster, attention, monkeypatch):
    source, moved, call = Source(split(attention, cut=True)), [], on_ray._Remote._call

    def count(remote, method, details, stays, values):
        results = call(remote, method, details, stays, values)
        for value in [*values, *results]:
            if not isinstance(value, on_ray._Handle):
                moved.append(on_ray.RayPipeline._get(value).nbytes)
        return results

    def held():
        return ray.get([actor.__ray_call__.remote(lambda own: len(own._values)) for actor in pipeline.actors.values()])

    with on_ray.RayPipeline("out") as pipeline:
        with pipeline.session() as session:
            source.check(session, 2000)
            monkeypatch.setattr(on_ray._Remote, "_call", count)
            source.check(session)
            assert 0 < sum(moved) < source.state["past.0.key"].nbytes / 4
            assert min(held()) > 0
        assert held() == [0, 0]


@attentions
def test_the_way_of_a_provider_with_its_own_memory(attention, monkeypatch):
    monkeypatch.setitem(_device._MEMORY, _device.CPU, "cpu")
    source, arrays = Source(split(attention, cut=True)), set()

    def note(file, inputs):
        arrays.update(value.dtype.name for value in inputs if isinstance(value, np.ndarray))

    with watched(note) as pipeline, pipeline.session() as session:
        for tokens in [3, 1, 9, 1]:
            source.check(session, tokens)
        assert_close(session.state(), source.state)
    assert arrays == {"int64"}  # which only the feed has


@pytest.mark.parametrize("change", [{"device": 1}, {"device": 7}, {"output": "logits?"}], ids=str)
def test_state_that_the_stages_do_not_have_is_refused(change):
    split(PLAIN, cut=True)
    document = json.loads(Path("out/manifest.json").read_text())
    document["state"][0]["pieces"][0] |= change
    Path("out/manifest.json").write_text(json.dumps(document))
    with pytest.raises(onnxsplit.BadInputError, match="does not renew it"):
        onnxsplit.Pipeline("out")


def test_a_cache_of_fixed_size_is_written_in_place_and_read_by_a_later_stage(runner):
    pytest.importorskip("onnxruntime", "1.24")  # for TensorScatter
    model = parse("""g (float[1,room,2] cache, float[1,1,2] row, int64[1] at) => (float[1,room,2] y, float[1,room,2] next) {
        [a] next = TensorScatter(cache, row, at)  [b] far = Neg(row)  [c] sum = Add(far, far)  [d] half = Div(sum, far)
        [f] y = Mul(next, half) }""")
    model.opset_import[0].version = 24
    pin = {"a": 0, "b": 0, "c": 1, "d": 1, "f": 0}
    manifest = onnxsplit.split(model, "out", devices=2, dim={"room": 3}, pin=pin, no_verify=True)
    assert manifest.state[0].pieces[0].in_place and [stage.device for stage in manifest.stages] == [0, 1, 0]
    with runner("out") as pipeline, pipeline.session() as session:
        for at in 2, 0:
            y = session.run({"row": np.float32([[[1 + at, 5]]]), "at": np.array([at])})["y"]
        assert y.tolist() == [[[2, 10], [0, 0], [6, 10]]] == (2 * session.state()["cache"]).tolist()


@attentions
def test_a_chain_of_stages_runs_on_the_callers_thread_and_survives_an_interrupt(attention):
    source, threads, interrupts = Source(split(attention, pin={"pick": 1})), set(), []

    def note(file, _inputs):
        threads.add(threading.current_thread())
        if interrupts and file == pipeline.manifest.stages[-1].file:
            raise interrupts.pop()

    with watched(note, in_flight=1) as pipeline, pipeline.session() as session:
        source.check(session, 3)
        interrupts.append(KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            session.run(source.feed())
        if attention == GROUPED:
            pytest.raises(onnxsplit.SessionLostError, session.state)
        source.check(session, give=attention == GROUPED)
    assert threads == {threading.current_thread()}
