"""The playground in headless Chromium, against a server that needs a key."""

import json
import os
import shutil
import subprocess
import zipfile

import docx
import onnx
import onnx.parser
import polib
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

from tests.support import whisper
from tests.support.checkpoints import t5_small
from tests.support.server import serve, wait_for

pytestmark = pytest.mark.deployment
KEY = "playground-key"
DOUBLE = '<ir_version: 9, opset_import: ["": 17]> twice (int64[N] x) => (int64[N] y) { y = Add(x, x) }'
SAME = '<ir_version: 9, opset_import: ["": 17]> same (float[N, 3, 1] x) => (float[N, 3, 1] y) { y = Abs(x) }'
HOUSE, HAUS = "The house is wonderful.", "Das Haus ist wunderbar."
LONG = "The fee is £250. " + " ".join(
    f"The {number} children of the old village walked slowly to school." for number in range(2, 4000)
)


class Page:
    def __init__(self, browser, downloads):
        self.browser, self._downloads = browser, downloads

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def text(self, name):
        return self[name].get_property("textContent")

    def choose(self, name, label):
        Select(self[name]).select_by_visible_text(label)

    def open(self, name):
        self[name].find_element("tag name", "summary").send_keys(Keys.ENTER)

    def only_flag(self):
        self.open("settings")
        self.choose("checks", "Only flag")

    def flags(self):
        return [mark.get_attribute("title") for mark in self.all("#output mark")]

    def paste(self, name, text):
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
        self.browser.execute_script(script, self[name], text)

    def drop(self, *paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            self.browser.execute_cdp_cmd("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 200, "data": data})

    def run(self):
        self["run"].click()
        return self.result()

    def result(self):
        wait_for(lambda: "total" in self.text("timing") or self.text("notice"), "a result", 60)
        return self.text("output")

    def download(self, name):
        (self._downloads / name).unlink(missing_ok=True)
        self.all(f'a[download="{name}"]')[0].send_keys(Keys.ENTER)
        wait_for(lambda: (self._downloads / name).exists() and (self._downloads / name).stat().st_size, name, 20)
        return self._downloads / name

    def shell(self, folder=None):
        environment = os.environ | {"SEQSERVE_API_KEY": KEY, "no_proxy": "127.0.0.1"}
        command = ["sh", "-c", self.text("curl")]
        return subprocess.run(command, env=environment, cwd=folder, capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    shutil.copytree(t5_small("int8"), store / "t5-small" / "1")
    whisper.add_model(store)
    for name in (f"twice-{number:02}" for number in range(20)):
        (store / name / "1").mkdir(parents=True)
        onnx.save(onnx.parser.parse_model(DOUBLE), store / name / "1" / "model.onnx")
    for name in ("broken", "twice-bad", "same"):
        (store / name / "1").mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(DOUBLE.replace("Add", "Unheard")), store / "twice-bad" / "1" / "model.onnx")
    onnx.save(onnx.parser.parse_model(SAME), store / "same" / "1" / "model.onnx")
    (store / "same" / "model.yaml").write_text("forecast: {context: 3}")
    (store / "broken" / "model.yaml").write_text("wokers: 2")
    return store


def start(store, *flags):
    return serve(store, "--load", "on_demand", "--poll-interval", "0.5", *flags, env={"SEQSERVE_API_KEYS": KEY})


@pytest.fixture(scope="module")
def server(store):
    with start(store) as running:
        yield running


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    assert shutil.which("chromedriver"), "install Chromium and its driver with deploy/install-tools.sh"
    options, downloads = webdriver.ChromeOptions(), tmp_path_factory.mktemp("downloads")
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking"):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")  # so no CDN could help
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield Page(driver, downloads)


def enter(page, url, width=1200):
    metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    page.browser.get(f"{url}/health/live")
    page.browser.execute_script("sessionStorage.clear(); sessionStorage.setItem('key', arguments[0])", KEY)
    page.browser.get(url)
    wait_for(lambda: page.text("target"), "the languages", 20)
    return page


@pytest.fixture
def page(tab, server):
    yield enter(tab, server.url)
    assert [entry for entry in tab.browser.get_log("browser") if entry["source"] != "network"] == []


def test_typing_streams_a_translation_with_its_timing(page):
    assert [option.text for option in Select(page["target"]).options] == ["French", "German", "Romanian"]
    assert not page["copy"].is_enabled() and not page["copyCurl"].is_enabled()
    page.paste("input", "Yes. The house is big and the dog is small.")
    assert page.result() == "Ja. Das Haus ist groß und der Hund ist klein."
    assert "first text" in page.text("timing") and page["copy"].is_enabled()
    assert page.browser.execute_script("return arguments[0].childNodes.length", page["output"]) == 2  # deltas
    page.choose("target", "French")
    assert "maison" in page.run()
    assert "t5-small" in page.text("served")


def test_a_stream_is_stopped_from_the_keyboard_and_its_text_and_flags_stay(page, server):
    before = server.metric("requests_total", code="cancelled")
    page.only_flag()
    page.paste("input", LONG)
    wait_for(lambda: "Kinder" in page.text("output"), "the first text")
    page["input"].send_keys(Keys.ESCAPE)
    wait_for(lambda: server.metric("requests_total", code="cancelled") == before + 1, "the end of the work", 20)
    assert (page.text("timing"), page.text("notice"), page["stop"].is_enabled()) == ("Stopped", "", False)
    assert "Kinder" in page.text("output") and page["copy"].is_enabled() and "Unfinished" in page["doubt"].text
    assert "currency" in page.flags()[0]


def test_typing_a_key_keeps_the_chosen_language(page):
    page.choose("target", "Romanian")
    page["key"].send_keys(Keys.BACKSPACE)
    wait_for(lambda: "API key" in page.text("banner"), "the refusal", 20)
    assert "$SEQSERVE_API_KEY" in page.text("curl")
    page.paste("input", HOUSE)
    page["key"].send_keys(KEY[-1])
    assert "Casa" in page.result() and Select(page["target"]).first_selected_option.text == "Romanian"


def test_no_text_is_lost_to_swap_or_to_a_server_that_breaks_off_and_comes_back(tab, store, tmp_path):
    shutil.copytree(store / "t5-small", tmp_path / "t5-small", copy_function=os.link)
    pairs = "[{sources: [en], targets: [de]}, {sources: [de], targets: [en], prefix: 'translate German to English: '}]"
    (tmp_path / "t5-small" / "model.yaml").write_text(f"languages: {pairs}")
    with start(tmp_path) as first:
        page = enter(tab, first.url)
        page.choose("source", "English")
        page.only_flag()
        assert page["swap"].is_enabled()
        page.paste("input", LONG)
        wait_for(page.flags, "the first sentence")
        page["swap"].click()
        assert page["input"].get_property("value") == LONG
        first.process.kill()
    wait_for(lambda: "away" in page.text("banner") and "Unfinished" in page["doubt"].text, "the banner", 20)
    assert "currency" in page.flags()[0] and not page["swap"].is_enabled()
    page.paste("input", HOUSE)
    with start(tmp_path, "--http-port", first.url.rpartition(":")[2]):
        wait_for(lambda: page.text("output") == HAUS and page["swap"].is_enabled(), "the translation", 60)
        wait_for(lambda: not page["banner"].is_displayed(), "the page's next look at the server", 20)
        assert page["input"].get_property("value") == HOUSE
        page["swap"].click()
        assert [page[name].get_property("value") for name in ("input", "source", "target")] == [HAUS, "de", "en"]


def test_the_copied_command_gives_the_same_result_and_holds_no_key(page):
    page["input"].send_keys("It's <b>$HOME</b>, my friend.", Keys.CONTROL, Keys.ENTER)
    shown = page.run()
    assert "Freund" in shown and "<b>$HOME</b>" in shown  # as text
    assert json.loads(page.shell())["translations"][0]["text"] == shown
    command = page.text("curl")
    page["copyCurl"].click()
    wait_for(lambda: page.text("copyCurl") == "Copied", "the copy", 20)
    page["input"].send_keys(Keys.CONTROL, "av")
    assert page["input"].get_property("value") == command and KEY not in command


def test_the_command_repeats_a_sample(page):
    page.choose("task", "Generate")
    page.open("settings")
    page.choose("search", "Sample")
    page.all("[name=temperature]")[0].send_keys("3")
    page.all("[name=max_new_tokens]")[0].send_keys("12")
    page.paste("input", "translate English to German: Thank you.")
    shown = wait_for(page.run, "a sample that is not empty", 30)  # about one seed in a hundred ends at once
    assert json.loads(page.shell())["outputs"][0]["text"] == shown
    page["seed"].send_keys(str(2**64 - 1))
    assert f'"seed":{2**64 - 1}' in page.text("curl") and '"model":"t5-small"' in page.text("curl")


def test_a_glossary_is_typed_or_chosen(page, server):
    stored = {"name": "Homes", "entries": {"house": "Heim"}}
    server.http.post("/v1/glossaries", json=stored, headers={"Authorization": f"Bearer {KEY}"}).raise_for_status()
    page.open("terms")
    page.paste("input", HOUSE)
    page.paste("glossary", "\nhouse = Gebäude\nwonderful\therrlich\n")
    assert page.run().endswith("Gebäude ist herrlich.")
    page.paste("glossary", "house")
    assert page.run() == "" and "Line 1" in page.text("notice")
    page.paste("glossary", "")
    page.choose("stored", "Homes (1 term)")
    assert "Heim" in page.run()


def test_a_flag_stands_on_its_sentence(page):
    page.only_flag()
    page.paste("input", f"🙂 {HOUSE} The fee is £250. {HOUSE}")
    shown = page.run()
    [mark] = page.all("#output mark")
    assert "currency" in mark.get_attribute("title") and page.text("notice")
    assert shown == f"🙂 {HAUS} {mark.get_property('textContent')} {HAUS}"


def test_a_tensor_model_shows_its_inputs_and_large_integers_stay_whole(page):
    page.choose("task", "Predict")
    page.choose("model", "twice-19")
    wait_for(lambda: '"x": INT64 [any]' in page.text("signature") and page["example"].is_enabled(), "the inputs", 60)
    page["example"].click()
    assert json.loads(page.run()) == {"y": [2]}
    page.paste("input", '{"z": [1]}')
    assert page.run() == "" and "'z'" in page.text("notice")
    page.paste("input", f'{{"x": [{2**53 + 1}, 21]}}')
    assert json.loads(page.run()) == {"y": [2**54 + 2, 42]}


def test_each_model_has_its_state_and_a_failed_one_its_reason(page, server):
    page.open("models")
    assert " failed" in page.text("states") and "idle" in page.text("states")
    listed = server.http.get("/v1/models", headers={"Authorization": f"Bearer {KEY}"}).json()["models"]
    assert len(rows := page.all("#table tr")) == len(listed) > 20 and "wokers" in rows[0].text
    page["filter"].send_keys("twice-1")
    assert len(page.all("#table tr")) == 10


def test_a_dropped_folder_is_translated_file_by_file(page, tmp_path):
    (folder := tmp_path / "project" / "locales").mkdir(parents=True)
    (folder / "en.json").write_text(json.dumps({"title": HOUSE}))
    (folder / "app.pot").write_text(f'msgid "{HOUSE}"\nmsgstr ""\n')
    (folder / "bad <b>.json").write_text("{")
    (folder / "film.srt").write_text(f"1\n00:00:01,000 --> 00:00:02,000\n{HOUSE}\n")
    word = docx.Document()
    word.add_heading(HOUSE)
    word.save(folder / "guide.docx")
    page.drop(folder.parent)
    assert "locales/bad <b>.json" in page.result() and "line 1" in page.all(".file .failed")[0].text
    assert json.loads(page.download("de.json").read_text()) == {"title": HAUS}
    assert polib.pofile(page.download("app.de.po"))[0].msgstr == HAUS
    assert page.download("film.de.srt").read_text() == f"1\n00:00:01,000 --> 00:00:02,000\n{HAUS}\n"
    assert docx.Document(page.download("guide.de.docx")).paragraphs[0].text == HAUS
    with zipfile.ZipFile(page.download("translated.de.zip")) as archive:
        assert archive.testzip() is None and len(archive.namelist()) == 4
        assert json.loads(archive.read("project/locales/de.json")) == {"title": HAUS}


def test_files_outlast_a_drop_a_task_and_a_reload_and_are_marked_when_out_of_date(page, tmp_path):
    first, second = tmp_path / "first.note", tmp_path / "second.json"
    first.write_text(HOUSE)
    second.write_text(json.dumps({"title": HOUSE}))
    page.choose("task", "Translate files")
    page.open("settings")
    page.all("[name=format]")[0].send_keys("text")
    page.drop(first)
    page.result()
    page.drop(second)
    wait_for(lambda: page.all("#downloads a"), "both files", 60)
    assert page.all("[name=format]")[0].get_property("value") == ""
    page.choose("task", "Generate")
    page.choose("task", "Translate files")
    page.paste("glossary", "house = Heim")
    assert "Out of date" in page["doubt"].text
    page.paste("glossary", "")
    assert not page["doubt"].is_displayed()
    page.choose("target", "French")
    assert "Out of date" in page["doubt"].text

    first.write_text("Another text")
    assert "first.note has changed" in page.run() and "maison" in page.download("second.fr.json").read_text()
    page.browser.refresh()
    wait_for(lambda: "idle" in page.text("states"), "the models", 20)
    assert "maison" in page.download("second.fr.json").read_text() and not page["doubt"].is_displayed()


def test_each_task_keeps_its_own_text_and_options_through_a_visit_to_the_reference(page, server):
    page.paste("input", HOUSE)
    page.result()
    page.choose("task", "Generate")
    page.open("settings")
    page.choose("search", "Sample")
    assert "Search: Sample" in page.text("optionsSet")
    page.choose("task", "Translate a text")
    assert "do_sample" not in page.text("curl") and page.text("output") == HAUS
    page.browser.get(f"{server.url}/docs")
    page.browser.get(server.url)
    wait_for(lambda: page.text("output") == HAUS, "the result", 20)
    assert page["input"].get_property("value") == HOUSE


def test_a_model_that_fails_to_load_or_goes_away_stays_chosen_and_is_named(page, store):
    page.choose("task", "Predict")
    page.paste("input", '{"x": [1]}')
    page.choose("model", "twice-bad")
    wait_for(lambda: "Unheard" in page.text("signature"), "the cause", 20)
    page["run"].click()
    wait_for(lambda: "twice-bad (not available)" in page.text("model"), "its end", 20)
    assert page["model"].get_property("value") == "twice-bad" and "The model twice-bad failed" in page.text("notice")

    page.choose("task", "Forecast")
    page.open("models")
    page.all("[name=horizon]")[0].send_keys("1")
    shutil.rmtree(store / "same")
    wait_for(lambda: page.text("model") == "same (not available)", "its end", 20)
    assert Select(page["task"]).first_selected_option.text == "Forecast (not available)"


def test_a_chosen_file_has_a_command_too(page, tmp_path):
    (path := tmp_path / "it's a; b.txt").write_text(HOUSE)
    page.choose("task", "Translate files")
    page["files"].send_keys(str(path))
    page.result()
    page.shell(tmp_path)
    assert (tmp_path / "it's a; b.de.txt").read_text() == HAUS


def test_a_recording_gives_segments_and_the_subtitles_of_the_server(page, server, tmp_path):
    (recording := tmp_path / "talk.wav").write_bytes(whisper.encoded(whisper.sound(1.9, seed=3)))
    page.drop(recording)
    page.result()
    assert len(segments := page.all(".segment")) >= 1 and segments[0].get_attribute("data-start").startswith("00:0")
    for format in ("srt", "vtt"):
        fields = {"model": "whisper", "response_format": format}
        expected = server.http.post(
            "/openai/v1/audio/transcriptions",
            data=fields,
            files={"file": recording.read_bytes()},
            headers={"Authorization": f"Bearer {KEY}"},
        )
        assert page.download(f"{recording.stem}.{format}").read_text() == expected.text
    assert page.download("talk.txt").read_text().count("\n") == len(segments)


def test_the_reference_needs_no_internet_and_sends_requests(page, server):
    page.browser.get(f"{server.url}/docs#translate")
    wait_for(lambda: page.all("details"), "the routes", 20)
    for path in server.http.get("/openapi.json").json()["paths"]:
        assert path in page.text("routes")
    assert "num_beams" in page["translate"].text
    page.all("#translate button")[0].click()
    wait_for(lambda: HAUS in page["translate"].text, "the answer", 60)


def test_nothing_is_wider_than_a_phone_and_the_keyboard_reaches_every_control(tab, server):
    page = enter(tab, server.url, width=340)
    for name in ("terms", "settings", "models"):
        page.open(name)
    page.all("[name=max_new_tokens]")[0].send_keys("-1")
    page.paste("input", HOUSE)
    page.result()
    assert "Most new tokens" in page.text("notice") and "max_new_tokens" not in page.text("notice")
    assert page.browser.execute_script("return arguments[0].getBoundingClientRect().bottom", page["notice"]) <= 900
    script = """return [...document.querySelectorAll("a, button, input, select, textarea, summary")]
        .filter((each) => each.checkVisibility() && (each.tabIndex < 0 || each.getBoundingClientRect().right > 340))
        .map((each) => each.outerHTML)"""
    for option in [option.text for option in Select(page["task"]).options]:
        page.choose("task", option)
        assert page.browser.execute_script(script) == []
        assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 340
