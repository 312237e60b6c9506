"""Bringing a translation up to date: what people wrote stays, and a memory says what has changed."""

import io
import json

import docx
import pytest
import yaml
from lxml import etree

from tests.formats.support import asked, faults, finished, opened, translated, word_document


@pytest.mark.parametrize(
    ("name", "source", "existing", "result"),
    [
        (
            "a.yml",
            "en:\n  day:\n    one: A day\n    other: Days\n  first: 0\n  new: New\n",
            "de:\n    # By Eva\n    day:\n        zero: Nie\n        one: Ein Tag # formal\n"
            "        other: Tage\n    first: 1\n"
            "    old:\n        a: Alt\n",
            "de:\n  # By Eva\n  day:\n    zero: Nie\n    # formal\n    one: Ein Tag\n    other: Tage\n  first: 1\n"
            "  old:\n      a: Alt\n  new: NEW\n",
        ),
        (
            "a.yml",
            "- id: a\n  translation: New\n- id: b\n  translation: Home\n",
            "- id: b\n  translation: Heim\n- id: c\n  translation: Alt\n",
            "- id: a\n  translation: NEW\n- id: b\n  translation: Heim\n- id: c\n  translation: Alt\n",
        ),
        (
            "a.json",
            '{"a": "One", "b": "Day"}',
            '{"a": "Eins", "b": {"one": "Tag"}, "c": ["Alt"]}',
            '{"a": "Eins", "b": {"one": "Tag"}, "c": ["Alt"]}',
        ),
        ("a.properties", "a=One\nb=Two", "# Eva\nb=Zwei\nc=Drei\n", "a=ONE\n# Eva\nb=Zwei\nc=Drei"),
        (
            "a.strings",
            '"a" = "One";\n',
            '/* Eva */\n"a" = "Eins";\n"b" = "Zwei";',
            '/* Eva */\n"a" = "Eins";\n"b" = "Zwei";\n',
        ),
        ("a.csv", "id,text\n1,One\n", "id,text\n1,Eins\n2,Zwei\n", "id,text\n1,Eins\n2,Zwei\n"),
        (
            "a.xml",
            '<resources><string name="a">A or B</string>'
            '<plurals name="p"><item quantity="other">Days</item></plurals></resources>',
            *[
                '<resources><!-- Eva --><string name="a"><![CDATA[A & B]]></string>'
                '<plurals name="p"><item quantity="one">Tag</item>'
                '<item quantity="other">Tage</item></plurals></resources>'
            ]
            * 2,
        ),
    ],
)
def test_peoples_entries_forms_settings_and_comments_are_kept(name, source, existing, result):
    file = finished(name, source, existing=existing, columns="text")
    assert (file.content.decode(), file.dropped) == (result, [])
    assert translated(name, source, existing=result, columns="text") == result


def test_a_reviewers_approval_and_notes_stay_in_xliff():
    page = '<xliff version="1.2"><file target-language="de"><body>'
    page += '<trans-unit id="a"%s><source>%s</source>%s</trans-unit></body></file></xliff>'
    reviewed = page % (
        ' approved="yes"',
        "Bye",
        '<target state="final">Tschüss</target><note from="Eva">Informal</note>',
    )
    for target in ("", "<target/>"):
        assert translated("a.xlf", page % ("", "Bye", target), existing=reviewed) == reviewed
    changed = finished("a.xlf", page % ("", "Hello", ""), existing=reviewed)
    assert changed.dropped == ["Tschüss"] and b"Informal" in changed.content and b"approved" not in changed.content
    assert "does not say" in opened("a.xlf", reviewed.replace(' target-language="de"', "")).warnings[0]


@pytest.mark.parametrize(
    ("name", "page", "label"),
    [
        ("a.po", 'msgid ""\nmsgstr "Language: %s\\n"\n\nmsgid "Yes"\nmsgstr "Ja"\n', "de"),
        (
            "a.ts",
            "<TS%s><context><message><source>Yes</source><translation>Ja</translation></message></context></TS>",
            ' language="de"',
        ),
    ],
)
def test_translations_of_no_stated_language_are_kept_with_a_warning(name, page, label):
    [warning] = finished(name, page % "").warnings
    assert "does not say" in warning and finished(name, page % label).warnings == []


def test_an_item_that_is_inserted_into_a_list_loses_and_doubles_none():
    source, existing = '["Wash hands", "Cut bread", "Set table"]', '["Bread, cut", "Table, set"]'
    file = finished("a.json", source, existing=existing)
    assert json.loads(file.content) == ["WASH HANDS", "Bread, cut", "Table, set"]
    assert faults(file) == {"1": "stale", "2": "stale"}


def test_a_kept_translation_with_other_placeholders_stays_and_is_flagged():
    source = {"a": "Hi {name}", "b_one": "{n} day", "b_other": "{n} days", "c": "{n} <b>new</b>"}
    existing = {"a": "Hallo {Name}", "b_one": "Ein Tag", "b_other": "{n} Tage", "c": "{n} neue"}
    file = finished("a.json", json.dumps(source), existing=json.dumps(existing))
    assert (json.loads(file.content), faults(file)) == (existing, {"a": "placeholder"})


def srt(*texts):
    return "".join(f"{at}\n00:00:{at}0,000 --> 00:00:{at}1,000\n{text}\n\n" for at, text in enumerate(texts, 1))


PAGES = {
    "a.json": lambda *texts: json.dumps(texts),
    "a.yml": lambda *texts: yaml.safe_dump(dict(zip("abcd"[-len(texts) :], texts, strict=True))),
    "a.md": lambda *texts: "".join(f"- {text}\n" for text in texts),
    "a.html": lambda *texts: "".join(f"<p>{text}</p>" for text in texts),
    "a.txt": lambda *texts: "\n\n".join(texts),
    "a.po": lambda *texts: "".join(f'msgid "{text}"\nmsgstr ""\n\n' for text in texts),
    "a.srt": srt,
}


@pytest.mark.parametrize("name", PAGES)
def test_a_second_run_translates_what_is_new_or_changed_and_keeps_corrections(name):
    page = PAGES[name]
    first = finished(name, page("One.", "Two.", "Three."), memory=b"")
    corrected = first.content.replace(b"ONE.", b"Eins.").replace(b"THREE.", b"Drei.")
    source = page("New.", "One.", "Two.", "Three more.")
    assert asked(name, source, existing=corrected, memory=first.memory) == ["New.", "Three more."]
    second = finished(name, source, existing=corrected, memory=first.memory)
    expected = translated(name, source).replace("ONE.", "Eins.")
    assert second.content.decode().startswith(expected.rstrip()) and not second.dropped
    assert "Drei." in [each.text for each in etree.fromstring(second.memory).iter("seg")]
    third = finished(name, source, existing=second.content, memory=second.memory)
    assert (third.units, third.content, third.memory) == ([], second.content, second.memory)
    assert translated(name, source, memory=second.memory) == expected


@pytest.mark.parametrize(
    "page",
    [
        "[MacPorts](a): `port install`\n\nOne.\n\nuseState\n",  # whose only words are protected or left
        "".join(f"Yes.\n\nStep {number}.\n\n" for number in range(120)),  # where a diff would skip the repeats
    ],
    ids=["identifiers", "repeats"],
)
def test_a_document_that_nobody_changed_is_not_translated_again_and_teaches_nothing(page):
    first = finished("a.md", page, lambda unit: str(unit).replace("One", "Eins").replace("Yes", "Ja"), memory=b"")
    second = finished("a.md", page, existing=first.content, memory=first.memory)
    assert (second.units, second.dropped, second.content, second.memory) == ([], [], first.content, first.memory)
    assert b">person<" not in second.memory


def test_corrections_in_word_keep_their_styles():
    first = finished("a.docx", word_document(), memory=b"")
    corrected = docx.Document(io.BytesIO(first.content))
    corrected.paragraphs[0].runs[1].text = "URALT"
    corrected.paragraphs[0].add_run(" Ja.").italic = True
    corrected.save(existing := io.BytesIO())
    source = docx.Document(io.BytesIO(word_document()))
    source.paragraphs[0].insert_paragraph_before("A new start")
    source.save(changed := io.BytesIO())
    second = finished("a.docx", changed.getvalue(), existing=existing.getvalue(), memory=first.memory)
    new, old = docx.Document(io.BytesIO(second.content)).paragraphs
    assert (len(second.units), new.text, second.dropped) == (1, "A NEW START", [])
    assert [(run.text, run.bold, run.italic) for run in old.runs if run.bold or run.italic] == [
        ("URALT", True, None),
        (" Ja.", None, True),
    ]


def test_what_a_person_added_to_a_document_is_kept_or_reported():
    source = "One.\n\nTwo.\n\n```\ncode\n```\n"
    first = finished("a.md", source, memory=b"")
    added = first.content.decode().replace("ONE.", "ONE.\n\nMine.")
    assert translated("a.md", source + "\nEnd.", existing=added, memory=first.memory) == added + "\nEND."
    edited = added.replace("code", "Kode")
    assert translated("a.md", source, existing=edited, memory=first.memory) == edited
    assert finished("a.md", source + "\nEnd.", existing=edited, memory=first.memory).dropped


def test_another_programs_memory_is_used_and_kept():
    unit = '<tu tuid="7"><note>Ok</note><tuv xml:lang="EN-US"><seg>Salt &amp; oil</seg></tuv>'
    unit += '<tuv xml:lang="de-DE"><seg>Salz &amp; Öl</seg></tuv></tu>'
    file = finished("a.xml", "<p>Salt &amp; oil</p>", memory=f"<tmx><body>{unit}</body></tmx>".encode())
    assert file.content.decode() == "<p>Salz &amp; Öl</p>" and unit in file.memory.decode()
