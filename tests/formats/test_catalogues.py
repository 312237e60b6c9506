"""PO, XLIFF, JSON, YAML, Android and .strings: the files of a program's messages."""

import gettext
import json
import shutil
import subprocess

import polib
import pytest
import yaml
from lxml import etree

from tests.formats.support import HOSTILE, asked, finished, opened, saying, translated

POT = r"""# A comment
#, fuzzy
msgid ""
msgstr ""
"Project-Id-Version: shop\n"
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#. For the menu
#: app.c:3
msgctxt "menu"
msgid "Open"
msgstr ""

#, c-format
#| msgid "A file"
msgid "One file"
msgid_plural ""
"%d "
"files\n"
msgstr[0] ""
msgstr[1] ""

msgid "Close"
msgstr   "Zu"

#~ msgid "Old"
#~ msgstr "Alt"
""".replace(r"files\n", "files")


def test_a_template_gains_the_language_and_fuzzy_translations_and_nothing_else_changes():
    assert translated("a.pot", POT) == (
        POT.replace("#, fuzzy\n", "")
        .replace("Language: ", "Language: de")
        .replace("CHARSET", "UTF-8")
        .replace("INTEGER; plural=EXPRESSION", "2; plural=(n != 1)")
        .replace('msgctxt "menu"\nmsgid "Open"\nmsgstr ""', '#, fuzzy\nmsgctxt "menu"\nmsgid "Open"\nmsgstr "OPEN"')
        .replace("#, c-format", "#, fuzzy, c-format")
        .replace('[0] ""\nmsgstr[1] ""', '[0] "ONE FILE"\nmsgstr[1] "%d FILES"')
    )
    assert translated("a.pot", POT.replace("\n", "\r\n")) == translated("a.pot", POT).replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("target", "by_number"),
    [
        ("ro", {1: "ONE FILE", 2: "%d FILES", 20: "%d FILES"}),
        ("ru", {1: "%d FILES", 21: "%d FILES", 5: "%d FILES"}),  # 21 takes the form of 1
        ("ja", {1: "%d FILES"}),
    ],
)
def test_plural_forms_are_the_targets(target, by_number):
    catalogue = polib.pofile(translated("a.pot", POT, target=target))
    rule = catalogue.metadata["Plural-Forms"]
    forms = catalogue.find("One file").msgstr_plural
    assert len(forms) == {"ro": 3, "ru": 3, "ja": 1}[target] == int(rule[9])
    choose = gettext.c2py(rule.partition("plural=")[2].rstrip(";"))
    assert {number: forms[choose(number)] for number in by_number} == by_number


@pytest.mark.deployment
@pytest.mark.parametrize("target", ["de", "fr", "ro", "ru", "ar", "ja"])
def test_msgfmt_takes_the_catalogue(target):
    assert shutil.which("msgfmt"), "deploy/install-tools.sh installs gettext"
    data = translated("a.pot", POT.encode(), lambda unit: str(unit) + saying(HOSTILE * 9)(unit), target=target)
    subprocess.run(
        ["msgfmt", "--check-format", "--use-fuzzy", "-o", "-", "-"], input=data, check=True, capture_output=True
    )


def test_an_existing_catalogue_keeps_its_header_remarks_and_translations_and_loses_none():
    existing = (
        'msgid ""\nmsgstr "Language: de\\nLast-Translator: Eva\\nPlural-Forms: nplurals=2; plural=n != 1;\\n"\n\n'
        '# Checked\nmsgctxt "menu"\nmsgid "Open"\nmsgstr "Öffnen"\n\nmsgid "Gone"\nmsgstr "Weg"\n'
    )
    assert asked("a.pot", POT, existing=existing) == ["One file", "◊ files"]
    result = translated("a.pot", POT, existing=existing)
    catalogue = polib.pofile(result)
    kept = catalogue.find("Open", msgctxt="menu")
    assert (kept.msgstr, kept.fuzzy, kept.tcomment, kept.comment) == ("Öffnen", False, "Checked", "For the menu")
    assert catalogue.metadata["Last-Translator"] == "Eva"
    assert {entry.msgstr for entry in catalogue.obsolete_entries()} == {"Alt", "Weg"}
    assert translated("a.pot", POT, existing=result) == result


def test_translations_into_another_language_are_not_taken_for_the_targets():
    french = 'msgid ""\nmsgstr "Language: fr\\nContent-Type: text/plain; charset=ISO-8859-1\\n"\n\n'
    french += 'msgid "Café"\nmsgstr "Thé"'
    assert polib.pofile(translated("a.po", french.encode("latin-1")).decode()).find("Café").msgstr == "CAFÉ"
    assert "another language" in opened("a.po", french).warnings[0]
    assert asked("a.po", french.encode("latin-1"), source="fr") == ["Thé"]


def xliff(units, language=""):
    return f'<xliff version="1.2"><file source-language="en"{language}><body>\n  {units}\n</body></file></xliff>'


def test_xliff_targets_are_added_with_their_inline_elements_and_a_state():
    source = 'Press <g id="1">the <x id="2"/></g> or <bpt id="3">&lt;b></bpt>go<ept id="3">&lt;/b></ept> &amp; wait'
    unit = f'<trans-unit id="a">\n    <source>{source}</source>%s\n    <note>A note</note></trans-unit>'
    target = 'PRESS <g id="1">THE <x id="2"/></g> OR <bpt id="3">&lt;b></bpt>GO<ept id="3">&lt;/b></ept> &amp; WAIT'
    added = f'\n    <target state="needs-review-translation">{target}</target>'
    assert asked("a.xlf", xliff(unit % "")) == ["Press ‹the ◊› or ‹go› & wait"]
    assert translated("a.xml", xliff(unit % "")) == xliff(unit % added, ' target-language="de"')


def test_xliff_keeps_what_is_finished_or_not_to_be_translated():
    units = (
        '<trans-unit id="1"><source>Done</source><target>Fertig</target></trans-unit>'
        '<trans-unit id="2" translate="no"><source>Brand</source></trans-unit>'
        '<group translate="no"><trans-unit id="3"><source>Code</source></trans-unit></group>'
        '<trans-unit id="4"><source>New</source><target state="new">New</target></trans-unit>'
        '<trans-unit id="5"><source>Empty</source><target/></trans-unit>'
    )
    assert asked("a.xliff", xliff(units, ' target-language="de-CH"')) == ["New", "Empty"]
    assert asked("a.xliff", xliff(units, ' target-language="es"')) == ["Done", "New", "Empty"]
    existing = translated("a.xliff", xliff(units))
    assert len(etree.fromstring(existing).findall(".//target")) == 3
    assert translated("a.xliff", xliff(units), saying("x"), existing=existing) == existing
    assert asked("a.xliff", xliff(units.replace(">Empty<", ">Changed<")), existing=existing) == ["Changed"]


def test_xliff_2_has_the_state_on_its_segments():
    page = (
        '<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"%s>'
        '<x:file id="f"><x:unit id="u">'
        '<x:segment%s><x:source>Go <x:pc id="1">now</x:pc></x:source>%s</x:segment>'
        "<x:ignorable><x:source> </x:source></x:ignorable></x:unit></x:file></x:xliff>"
    )
    target = '<x:target>GO <x:pc id="1">NOW</x:pc></x:target>'
    assert translated("a.xlf", page % ("", "", ""), target="pt_br") == page % (
        ' trgLang="pt-BR"',
        ' state="translated"',
        target,
    )


def test_json_keeps_its_layout_comments_and_other_values():
    page = '{\r\n\t// A note\r\n\t"title" : "%s",\r\n\t"n": [1.50, true, "%s", {"\\u00e9": "1\\/2"}]\r\n}'
    assert translated("a.json", page % ("Caf\\u00e9", 'A \\"b\\" cd')) == page % ("CAFÉ", 'A \\"B\\" CD')


def test_the_conventions_of_i18next_arb_and_browser_extensions():
    i18next = json.dumps({"item_one": "An item", "item_other": "See $t(more) items"}, indent=2)
    forms = {"item_one": "AN ITEM", "item_few": "SEE $t(more) ITEMS", "item_other": "SEE $t(more) ITEMS"}
    assert translated("a.json", i18next, target="ro") == json.dumps(forms, indent=2)
    arb = {"@@locale": "en", "hi": "Hello", "@hi": {"description": "A greeting"}}
    assert json.loads(translated("a.arb", json.dumps(arb), target="pt-BR")) == arb | {
        "@@locale": "pt_BR",
        "hi": "HELLO",
    }
    extension = {"name": {"message": "Notes", "description": "The name", "placeholders": {"a": {"content": "Some"}}}}
    assert asked("messages.json", json.dumps(extension)) == ["Notes"]


def test_settings_and_date_patterns_are_not_words():
    assert asked("a.json", json.dumps(["true", "rtl", "en-US", "userName", "MMM d, yyyy", "%b %Y", "No"])) == ["No"]


def test_existing_values_are_kept_by_key_and_those_that_the_source_lacks_are_named():
    source, existing = '{"a": {"b": "One", "c": "Two"}, "d": "Three"}', '{"d": "", "a": {"c": "Zwei"}, "e": "Vier"}'
    assert json.loads(translated("a.json", source, existing=existing)) == {
        "a": {"b": "ONE", "c": "Zwei"},
        "d": "THREE",
        "e": "Vier",
    }
    assert "'e'" in finished("a.json", source, existing=existing).warnings[0]


RAILS = """# A comment
en:
  base: &base
    name: The name  # stays
    on: yes
  copy: *base
  order: [null, 'It''s "late"', 12]
  same: :base
  date: "%b %Y"
  files:
    one: One file
    other: "%{count} files"
  poem: |
    First line
      second line

  prose: >-
    Folded
    words

    again
"""


def test_yaml_keeps_comments_anchors_and_styles_and_follows_rails():
    expected = RAILS.replace("en:", "ro:").replace("    other:", '    few: "%{count} files"\n    other:')
    for words in ("The name", "It''s \"late\"", "One file", ' files"', "First line", "second line", "again"):
        expected = expected.replace(words, words.upper())
    assert translated("en.yml", RAILS, target="ro") == expected.replace("Folded\n    words", "FOLDED WORDS")
    assert asked("en.yml", RAILS, existing=translated("en.yml", RAILS)) == []


@pytest.mark.parametrize(
    "said", [HOSTILE.strip(), "No", "1.5", "a: b", "a, b", "- a", "*a", "a\n\n b\nc", " a", "a\u2028b"]
)
def test_whatever_a_model_writes_is_a_string_in_yaml_and_json(said):
    content = yaml.safe_load(translated("en.yml", RAILS.replace("%{count}", "Many"), saying(said), target="no"))["no"]
    assert content["copy"] == {"name": said, True: True}
    assert [content["order"][1], content["files"]["other"], content["poem"], content["prose"]] == [
        said,
        said,
        said + "\n",
        said,
    ]
    assert json.loads(translated("a.json", '["Word"]', saying(said))) == [said]


def resources(content):
    return f'<resources xmlns:xliff="urn:x">\n  {content}\n</resources>'


def test_android_strings_keep_their_escapes_references_and_untranslatable_parts():
    strings = (
        r"""<string name="a">Don\'t say \"no\".\nAsk <xliff:g id="n">Anna %s</xliff:g> <b>now</b></string>"""
        '<string name="b" translatable="false">Brand</string><string name="c">@string/other</string>'
        '<string-array name="d"><item>"It\'s red"</item></string-array><color name="e">#fab</color>'
        '<string name="f"><![CDATA[Be <a href="x">bold</a>]]></string>'
    )
    assert asked("strings.xml", resources(strings)) == [
        """Don't say "no".¶Ask ◊ ‹now›""",
        "·It's red·",
        'Be <a href="x">bold</a>',
    ]
    result = translated("strings.xml", resources(strings))
    assert r"""DON\'T SAY \"NO\".\nASK <xliff:g id="n">Anna %s</xliff:g> <b>NOW</b>""" in result
    assert translated("strings.xml", resources(strings), saying("x"), existing=result) == result
    said = translated(
        "a.xml", resources('<string name="a">Up %d</string>'), lambda unit: saying("""@ l'a "b" 5% & <""")(unit) + "%d"
    )
    assert r"""\@ l\'a \"b\" 5%% &amp; &lt;""" in said


def test_android_plurals_get_the_targets_quantities():
    plurals = '<plurals name="p">\n    <item quantity="one">%s</item>%s\n    <item quantity="other">%s</item></plurals>'
    expected = plurals % ("%d DAY", '\n    <item quantity="few">%d DAYS</item>', "%d DAYS")
    assert translated("a.xml", resources(plurals % ("%d day", "", "%d days")), target="ro") == resources(expected)


def test_apple_strings_keep_keys_comments_and_utf_16():
    page = '\ufeff/* "a" = "b"; */\n"Say \\"hi\\"" = "%s";\nNSName /**/=\n"%s" ; // end\n"bare";'
    source = (page % (r"Say \"hi\" to %1$@\n", r"Caf\U00e9 \\")).encode("utf-16-be")
    assert translated("a.strings", source) == (page % (r"SAY \"HI\" TO %1$@\n", r"CAFÉ \\")).encode("utf-16-be")
