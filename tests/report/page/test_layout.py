"""A large history with long names, on a desk and on a phone."""

import functools
import itertools
from urllib.parse import urlencode

import pytest

from orchestrator.report.page.data import Source, page_data
from tests.report.page.test_browser import choose, texts
from tests.report.page.test_data import changed, generating, loaded, lossy, runs_of
from tests.store.sample_values import FAILED, cell, outcome

MODELS = [f"vision_transformer_large_patch{n}_384_finetuned_on_warehouse_cameras" for n in range(30)]
DEVICES = [f"epyc-9654-{2**n}-threads-rack-b-performance-governor" for n in range(6)]

# Pairs of lines of text that cover each other, and whatever is too wide for its place.
FAULTS = """(root) => {
  const boxes = [], walk = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range();
  for (let node; (node = walk.nextNode()); ) {
    if (!node.data.trim() || !node.parentElement.checkVisibility()) continue;
    range.selectNode(node);
    for (const box of range.getClientRects()) if (box.width) boxes.push([box, node.data]);
  }
  boxes.sort(([a], [b]) => a.top - b.top);
  const faults = boxes.filter(([box]) => box.left < 0 || box.right > innerWidth).map(([, text]) => text);
  boxes.forEach(([a, text], i) => {
    for (let j = i + 1; j < boxes.length && boxes[j][0].top < a.bottom - 2; j++) {
      const [b, other] = boxes[j];
      if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1) faults.push([text, other]);
    }
  });
  const wide = [document.documentElement, root, ...root.querySelectorAll(".scroll")];
  for (const node of wide) if (node.scrollWidth > node.clientWidth) faults.push(node.innerText.slice(0, 99));
  return boxes.length > 10 ? faults : ["no text"];
}"""


def results():
    """Nightly runs of every model on every device, which get slower twice; and some of every other kind."""
    for night, (m, model), (d, device) in itertools.product(range(10), enumerate(MODELS), enumerate(DEVICES)):
        ms = (3 + m) * 1.7**d * 1.2 ** ((night > 2) + (night > 5))
        yield cell(model, device), outcome(ms), {"night": str(night), "branch": "ab"[night % 2]}
    for (d, device), model in itertools.product(enumerate(DEVICES), MODELS[:4]):
        yield cell(model, device, "onnxruntime"), outcome(7 * 1.7**d, baseline=True)
        yield changed(cell(model, device), precision="int8"), lossy(2 * 1.7**d, 20 + d / 10)
        yield from ((cell(model, device, batch=2**n), outcome(4 * 1.7 ** (d + n))) for n in range(1, 4))
        yield from (loaded(cell(model, device), rate, rate * 1.7**d) for rate in (50, 500))
        yield generating(cell(model, device), 80 * 1.7**d, 9 * 1.7**d)
    yield from ((cell(model, DEVICES[0], batch=64), FAILED) for model in MODELS[:8])


@functools.cache
def large():
    return page_data(Source(runs_of(*results())))


@pytest.mark.parametrize("width", [1280, 390])
def test_no_text_overlaps_and_nothing_widens_the_page(shown, width):
    page = shown(large(), width)
    assert page.inner_text("#count") == "2,000 of 2,000 runs" and "30 models on 6 devices" in page.inner_text(
        "#scope"
    )
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.wait_for_function(
        "[...document.querySelectorAll('.chart')].every((chart) => chart.querySelector('.xtick'))"
    )
    page.click("#trouble summary")
    page.evaluate("scrollTo(0, 0)")
    assert page.locator("body").evaluate(FAULTS) == []
    assert [
        name[1:] for name in texts(page, "#comparison .card:first-child .name") if name.endswith("tvm")
    ] == [f"{device} · tvm" for device in DEVICES]
    for name, value in (("model", MODELS[0]), ("device", DEVICES[0]), ("device", DEVICES[1])):
        choose(page, name, value)
    assert page.locator(".toolbar").evaluate(FAULTS) == []
    for menu in page.locator("#filters summary").all():
        menu.click()
        box = page.locator("[open] > .menu").bounding_box()
        assert 0 <= box["x"] <= width - box["width"]
        page.keyboard.press("Escape")
    page.locator("#overview a").first.click()
    assert page.locator("dialog").evaluate(FAULTS) == []


def test_every_filter_gives_ratios_and_a_reload_keeps_the_view(shown):
    assert not any("interval" in line for line in large()["leftOut"])
    page = shown(large())
    for name, value in (("device", DEVICES[3]), ("device", DEVICES[5]), ("tag", "night=4")):
        choose(page, name, value)
    before = texts(page, "#filters, #overview, #comparison")
    page.reload()
    assert texts(page, "#filters, #overview, #comparison") == before and "60 of 2,000" in before[0]
    assert page.locator("#overview .best").count() == 30

    address, tags = (
        page.url.partition("#")[0],
        itertools.cycle(["branch=a", *(f"night={n}" for n in range(10))]),
    )
    for (a, fast), (b, slow) in itertools.combinations(enumerate(DEVICES), 2):
        page.goto(f"{address}#{urlencode({'device': [fast, slow], 'tag': next(tags)}, doseq=True)}")
        page.locator("#filter-device summary", has_text=f"{fast}, {slow}").wait_for()
        ratios = texts(page, "#overview .ratio")
        assert ratios[::2] == ["fastest"] * 30
        assert all(each.startswith(f"{1.7 ** (b - a):.2f}× (") and "–" in each for each in ratios[1::2])
