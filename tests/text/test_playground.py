"""The playground in headless Chromium, against a server that needs a key."""

import json
import os
import shutil
import subprocess

import onnx
import onnx.parser
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

from tests.support.checkpoints import t5_small
from tests.support.server import serve, wait_for

pytestmark = pytest.mark.deployment
KEY = "playground-key"
DOUBLE = '<ir_version: 9, opset_import: ["": 17]> twice (int64[N] x) => (int64[N] y) { y = Add(x, x) }'


class Page:
    def __init__(self, browser):
        self.browser = browser

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def text(self, name):
        return self[name].get_property("textContent")

    def choose(self, name, label):
        Select(self[name]).select_by_visible_text(label)

    def result(self):
        wait_for(lambda: self.text("timing") or self.text("notice"), "a result")
        return self.text("output")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    shutil.copytree(t5_small("int8"), store / "t5-small" / "1")
    (store / "twice" / "1").mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(DOUBLE), store / "twice" / "1" / "model.onnx")
    with serve(store, env={"SEQSERVE_API_KEYS": KEY}) as server:
        yield server.url


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromedriver"), "install Chromium and its driver with deploy/install-tools.sh"
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking"):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")  # so no CDN could help
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(browser, url):
    browser.get(f"{url}/health/live")
    browser.execute_script("sessionStorage.clear()")
    browser.get(url)
    page = Page(browser)
    wait_for(lambda: "API key" in page.text("notice"), "the request for a key")
    page["key"].send_keys(KEY)
    wait_for(lambda: page.text("target"), "the languages")
    return page


def test_typing_streams_a_translation_with_its_timing(page):
    assert [option.text for option in Select(page["target"]).options] == ["French", "German", "Romanian"]
    page["input"].send_keys("Yes. The house is big and the dog is small.")
    wait_for(lambda: page.text("output") == "Ja. Das Haus ist groß und der Hund ist klein.", "the translation")
    wait_for(lambda: "first text" in page.text("timing"), "the timing")
    assert page.browser.execute_script("return arguments[0].childNodes.length", page["output"]) == 2  # deltas
    page.choose("target", "French")
    assert "maison" in page.result()
    assert "t5-small" in page.text("served")


def test_the_copied_command_gives_the_same_result_and_holds_no_key(page):
    page["input"].send_keys("It's <b>$HOME</b>, my friend.", Keys.CONTROL, Keys.ENTER)
    wait_for(lambda: "Freund" in page.result(), "the translation")
    shown = page.result()
    assert "<b>$HOME</b>" in shown  # as text
    page.browser.find_element("css selector", "[data-copy=curl]").click()
    wait_for(lambda: "Copied" in page.browser.page_source, "the copy")
    page["input"].send_keys(Keys.CONTROL, "av")
    command = page["input"].get_property("value")
    assert KEY not in command
    done = subprocess.run(["sh", "-c", command], env=os.environ | {"SEQSERVE_API_KEY": KEY}, capture_output=True)
    assert json.loads(done.stdout)["translations"][0]["text"] == shown


def test_a_model_can_be_asked_directly(page):
    page.choose("task", "Generate")
    page["input"].send_keys("translate English to German: Thank you.")
    wait_for(lambda: "Dank" in page.result(), "the output")
    assert "/v1/generate" in page.text("curl") and '"model":"t5-small"' in page.text("curl")


def test_a_tensor_model_takes_json_and_its_errors_are_shown(page):
    page.choose("task", "Predict")
    page["input"].send_keys('{"z": [1]}')
    page["run"].click()
    wait_for(lambda: "'z'" in page.text("notice"), "the error")
    page["input"].clear()
    page["input"].send_keys('{"x": [1, 21]}')
    page["run"].click()
    assert json.loads(page.result()) == {"y": [2, 42]}
