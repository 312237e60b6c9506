"""Java's .properties, .resx, Xcode's .xcstrings and Qt's .ts."""

import json

from lxml import etree

from tests.formats.support import HOSTILE, asked, opened, saying, translated


def test_properties_keep_keys_comments_and_escapes():
    page = "# A = b\r\n! c\r\na\\ b\\:c = %s\r\nd:%s\r\ne %s\r\nempty=\r\n"
    source = page % ("Caf\\u00e9\\n", "One \\\r\n    two", "It''s {0}")
    assert asked("a.properties", source) == ["Café", "One two", "It's {0}"]
    assert translated("a.properties", source) == page % ("CAF\\u00C9\\n", "ONE TWO", "IT''S {0}")
    assert translated("a.properties", "a=Go {0}\nb=Go", lambda unit: saying(" l'🙂\\")(unit) + str(unit)[2:]) == (
        "a=\\ l''\\uD83D\\uDE42\\\\ {0}\nb=\\ l'\\uD83D\\uDE42\\\\"
    )
    assert translated("a.properties", "a=Café") == "a=CAFÉ"


def test_resx_strings_are_translated_and_nothing_that_the_designer_reads():
    page = """<root><resheader name="reader"><value>Some reader</value></resheader>
      <data name="A" xml:space="preserve"><value>Run dotnet &amp; {0}</value><comment>{Locked="dotnet"}</comment></data>
      <data name="ok.Text"><value>&amp;Save</value></data><data name="&gt;&gt;ok.Name"><value>Button</value></data>
      <data name="ok.Dock" type="System.Windows.Forms.DockStyle, Forms"><value>Fill</value></data>
      <data name="B"><value>Brand</value><comment>{Locked}</comment></data></root>"""
    assert asked("a.resx", page) == ["Run ◊ & {0}", "&Save"]
    assert etree.fromstring(translated("a.resx", page, saying(HOSTILE))).findtext("data[2]/value") == HOSTILE


def unit(value, state="translated"):
    return {"stringUnit": {"state": state, "value": value}}


def catalogue(strings):
    content = {"sourceLanguage": "en", "strings": strings, "version": "1.0"}
    return json.dumps(content, indent=2, separators=(",", " : "), ensure_ascii=False).replace("{}", "{\n\n    }")


def test_a_string_catalogue_gains_the_target_in_xcodes_layout():
    def plural(**forms):
        return {"variations": {"plural": forms}}

    strings = {"": {}, "Brand": {"shouldTranslate": False}, "Done": {"localizations": {"ro": unit("Gata")}}, "Open": {}}
    english = plural(one=unit("%lld day"), other=unit("%lld days"))
    days = unit("%lld DAYS", "needs_review")
    added = {
        "Open": {"localizations": {"ro": unit("OPEN", "needs_review")}},
        "days": {
            "localizations": {"en": english, "ro": plural(few=days, one=unit("%lld DAY", "needs_review"), other=days)}
        },
    }
    page = catalogue(strings | {"days": {"localizations": {"en": english}}})
    result = translated("a.xcstrings", page, target="ro")
    assert result == catalogue(strings | added)
    both = json.loads(translated("a.xcstrings", page, existing=result))["strings"]
    assert list(both["Open"]["localizations"]) == ["de", "ro"]
    changed = opened("a.xcstrings", page.replace("%lld day", "%lld night"), existing=result, target="ro")
    assert len(changed.units) == 2 and "%lld DAY" in changed.dropped


def test_qt_messages_get_unfinished_translations_with_the_targets_forms():
    page = """<?xml version="1.0"?><!DOCTYPE TS><TS version="2.1"><context><name>Shop</name>
      <message><source>&amp;Open %L1</source><comment>A verb</comment><translation type="unfinished"/></message>
      <message numerus="yes"><source>%n days</source><translation><numerusform/></translation></message>
      <message><source>Done</source><translation>Gata</translation></message>
      <message><source>Old</source><translation type="vanished"/></message></context></TS>"""
    root = etree.fromstring(result := translated("a.ts", page, target="ro"))
    found = [(each.get("type"), " ".join(each.itertext()).split()) for each in root.iter("translation")]
    assert root.get("language") == "ro" and found == [
        ("unfinished", ["&OPEN", "%L1"]),
        ("unfinished", ["%n", "DAYS"] * 3),
        (None, ["Gata"]),
        ("vanished", []),
    ]
    reviewed = result.replace(
        '<translation type="unfinished">&', "<translatorcomment>Ok</translatorcomment><translation>&"
    )
    again = etree.fromstring(translated("a.ts", page, saying("x"), existing=reviewed, target="ro")).find(".//message")
    assert (again.findtext("translatorcomment"), again.findtext("translation")) == ("Ok", "&OPEN %L1")
