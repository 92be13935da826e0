"""Opens the pages in headless Chromium, which must be on PATH."""

import shutil
from pathlib import Path

import numpy as np
import onnxsplit
import pytest
from conftest import mlp, parse, rename
from playwright.sync_api import sync_playwright

NAMES = ["</script>", "\"><img src=x onerror='alert(1)'></title></svg><script>alert(1)</script>{{.}}&lt;"]
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET.split(), "--disable-sync"])


@pytest.fixture
def show(browser):
    """Opens a page, and checks what must hold for all: it is silent, asks for nothing and fits the window."""
    page, events, requests = browser.new_page(), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: events.append(what))
    page.on("request", lambda request: requests.append(request.url))

    def show(path):
        url = Path(path).absolute().as_uri()
        page.goto(url)
        for width in (400, 1100):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("script, img").count() == 0
        assert (events, requests) == ([], [url])
        return page

    yield show
    page.close()


def styles(page, selector, name):
    return page.eval_on_selector_all(selector, f"all => all.map(e => getComputedStyle(e).{name})")


@pytest.mark.parametrize("name", NAMES)
def test_a_split(show, name):
    model = rename(rename(mlp(), "u", name), "x", name * 20)
    manifest = onnxsplit.split(model, "out", devices=3, passes=["split-matmul"], memory="64KiB", dim={"batch": 4})
    page = show("out/report.html")
    assert page.inner_text(".verdict strong").lower() == "equal"
    assert name in page.locator("#weights code").all_inner_texts()
    assert f"{manifest.plan.gap:.1%}" in page.inner_text(".tiles")
    for row, device in zip(page.locator("#devices tr.d").all(), manifest.devices, strict=True):
        peak, room = (row.locator(bar).bounding_box()["width"] for bar in ("b.pale", "b.room"))
        assert peak / room == pytest.approx(device.peak_bytes / 2**16, abs=0.005)
    assert page.locator("#stages .tip").count() == len(manifest.stages)
    assert sum(flow.bytes for flow in manifest.flows) == manifest.plan.traffic_bytes
    light = styles(page, "body", "backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert styles(page, "body", "backgroundColor") != light


def test_masks_have_the_colours_of_their_devices(show):
    onnxsplit.split(onnxsplit.example("pruned"), "out", devices=3, passes=["block-sparse"], no_verify=True)
    page = show("out/report.html")
    assert page.inner_text(".verdict strong") == "Not checked"
    colours = set(styles(page, "#devices td > i", "backgroundColor"))
    assert len(colours) == 3
    assert set(styles(page, "#masks path", "fill")) == colours


def test_64_devices_and_10000_nodes(show):
    layers = " ".join(f"h{i} = MatMul(x{i}, w{i})  x{i + 1} = Tanh(h{i})" for i in range(5000))
    weights = {f"w{i}": np.full((8, 8), i, np.float32) for i in range(5000)}
    model = parse(f"g (float[2,8] x0) => (float[2,8] x5000) {{ {layers} }}", **weights)
    onnxsplit.split(model, "out", devices=64, passes=["none"], no_verify=True)
    page = show("out/report.html")
    assert "10,000 nodes" in page.inner_text("header")
    assert page.locator("#devices tr.d").count() == 64
    assert Path("out/report.html").stat().st_size < 100_000
    assert page.evaluate("document.documentElement.scrollHeight") < 3000


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_comparison(show, name):
    a, b = rename(mlp(), "d", name), rename(mlp("Elu"), "d", name)
    a.graph.node[3].name = b.graph.node[3].name = name
    result = onnxsplit.compare(a, b, report="new/page.html")
    assert [(point.error > 0, point.diverges) for point in result.trace] == [(0, 0)] * 3 + [(1, 1), (1, 0)]
    page = show("new/page.html")
    assert page.inner_text(".verdict strong").lower() == "different"
    assert page.text_content("#first") == "First divergence, seen at node 3 (Elu)"
    assert page.locator("#divergence code").all_inner_texts() == [name] * 3
    assert page.locator("#trace circle").count() == 5
