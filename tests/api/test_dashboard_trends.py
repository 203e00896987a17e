"""Reading a loop's past from its trends."""

import csv
import re
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from kernloop_client import StepClient
from tests.api.browsing import LAPTOP, PHONE, PIXELS, button
from tests.api.support import AUTO, MODEL, OVEN, Oven, eventually

pytestmark = pytest.mark.parametrize(
    "device",
    [device | {"timezone_id": "Asia/Tokyo", "locale": "en-GB"} for device in (LAPTOP, PHONE)],
    ids=["laptop", "phone"],
)

# The heights at which a column of a chart, some way across, is red: where its limits are drawn.
LIMITS = """(canvas, across) => {
    const { width, height } = canvas;
    const { data } = canvas.getContext("2d").getImageData(across * width, 0, 9, height);
    const heights = new Set();
    for (let i = 0; i < data.length; i += 4)
        if (data[i] > 150 && data[i + 1] < 90 && data[i + 3] > 128) heights.add(Math.floor(i / 36));
    return [...heights];
}"""
# How many of a chart's pixels have the colour of the measured value.
MEASURED = """(canvas) => {
    const key = canvas.closest(".pane").querySelector("i.y");
    const colour = getComputedStyle(key).borderTopColor.match(/\\d+/g).slice(0, 3);
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let i = 0; i < data.length; i += 4)
        count += data[i + 3] === 255 && colour.every((part, j) => data[i + j] == part);
    return count;
}"""


@pytest.fixture
def times(page, daemon, management, http):
    """Opens an oven's page. Halfway, its heater was limited and it went to manual."""
    management.create("oven", AUTO | {"outputs": [OVEN["outputs"][0] | {"band": 1}]}, MODEL)
    with Oven(daemon) as oven:
        for k in range(100):
            if k == 50:
                http.patch("/v1/loops/oven/config", json={"inputs": {"heater": {"max": 70}}})
                management.set_mode("oven", "manual")
            oven.run(1, [45 if k < 50 else 50])
            page.wait_for_timeout(5)
    page.goto(f"{daemon.http}/#/loops/oven")
    expect(page.locator(".key", has_text="Measured")).to_contain_text(re.compile(r"\d"))
    return management.history("oven")["time"]


def span_after(page, action):
    with page.expect_response("**/trend?*") as response:
        action()
    response.value.finished()
    query = dict(parse_qsl(urlsplit(response.value.url).query))
    return float(query["since"]), float(query["until"])


def point(page, across):
    area = page.locator(".trends .u-over").first
    area.evaluate("area => area.scrollIntoView({block: 'center'})")
    box = area.bounding_box()
    return {"x": box["x"] + across * box["width"], "y": box["y"] + box["height"] / 2}


def drag(page, device, start, end):
    path = [point(page, start + (end - start) * i / 4) for i in range(5)]
    if not device.get("has_touch"):
        page.mouse.move(**path[0])
        page.mouse.down()
        page.mouse.move(**path[-1], steps=4)
        return page.mouse.up()
    screen = page.context.new_cdp_session(page)
    kinds = ["touchStart", *["touchMove"] * 4, "touchEnd"]
    for kind, touches in zip(kinds, [*([place] for place in path), []], strict=True):
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})


def test_a_drag_zooms_and_the_download_pan_and_back_follow_it(page, device, times):
    whole = times[-1] - times[0]
    since, until = span_after(page, lambda: drag(page, device, 0.5, 0.75))
    shares = [(time - times[0]) / whole for time in (since, until)]
    assert shares == pytest.approx([0.5, 0.75], abs=0.02)

    with page.expect_download() as download:
        button(page, "Download this span").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    expected = [k for k, time in enumerate(times) if since <= time <= until]
    assert [int(row["k"]) for row in rows] == expected
    assert datetime.fromisoformat(rows[0]["clock"]).utcoffset().seconds == 9 * 3600

    half = (until - since) / 2
    earlier = span_after(page, button(page, "Earlier").click)
    assert earlier == pytest.approx((since - half, until - half), abs=1e-4)
    assert span_after(page, button(page, "Back").click) == (since, until)
    assert span_after(page, button(page, "Back").click)[1] == times[-1]
    expect(button(page, "Pause")).to_be_visible()


def test_the_chart_shows_the_past_as_it_was(page, device, times):
    output, heater = page.locator(".trends canvas").all()
    for canvas, line in ((output, "--y"), (output, "--setpoint"), (heater, "--u")):
        assert canvas.evaluate(PIXELS, line) > 20, line
    assert output.evaluate(PIXELS, "--zone") > 500
    (top, zero), (lowered, _) = (heater.evaluate(LIMITS, across) for across in (0.21, 0.89))
    assert (zero - lowered) / (zero - top) == pytest.approx(0.7, abs=0.02)

    expect(page.locator(".cursor")).to_contain_text("Times are in GMT+9")
    pointer = page.touchscreen.tap if device.get("has_touch") else page.mouse.move
    pointer(**point(page, 0.99))
    expect(page.locator(".cursor")).to_have_text(re.compile(r"GMT\+9, sample 9\d, manual, ok"))


def test_an_event_leads_to_its_place_on_the_trend(page, times):
    event = page.get_by_role("button", name="mode set to manual")
    since, until = span_after(page, event.click)
    assert since < times[49] < times[50] < until
    canvas = page.locator(".trends canvas").first
    expect(canvas).to_be_in_viewport()
    eventually(lambda: canvas.evaluate(PIXELS, "--moment") > 100)


def test_the_readings_of_a_slow_sensor_are_drawn(page, daemon, management):
    def ink(name, has_readings):
        management.put(name, OVEN | {"outputs": [OVEN["outputs"][0] | {"hold_time": 600}]})
        with StepClient(daemon.step, name, 30) as client:
            for k in range(60):
                client.step([50 if has_readings and k % 10 == 5 else float("nan")])
                page.wait_for_timeout(5)
        with page.expect_response("**/trend?*"):
            page.goto(f"{daemon.http}/#/loops/{name}")
        page.wait_for_timeout(500)
        return page.locator(".trends canvas").first.evaluate(MEASURED)

    assert ink("dumb", False) == 0 and ink("analyser", True) >= 6
