"""Labels, doubtful tags, amounts, scripts and messages with branches, with a function as the model."""

import pytest


@pytest.mark.parametrize(
    ("text", "format", "asked"),
    [
        ("<span>Price</span><span>Quantity</span>", "html", ["Price", "Quantity"]),
        ("<span>price</span><span>quantity</span>", "text", ["price", "quantity"]),
        ("<span> Good </span><span> Bad </span>", "html", ["Good", "Bad"]),
        ("<b>Good </b><i>day</i>", "html", ["Good day", "Good", "day"]),
        ("One<script>\nvar a = 'red';\n</script>\n<STYLE>a { b: c }\nd</STYLE>Two", "text", ["One", "Two"]),
        ("See {{PLURAL:$1|0=no page|$1 [[a|b]] pages}} now", "text", ["no page", "X1 pages", "See X1 now"]),
        ("{0,choice,0#no files|1<{0} files}", "text", ["no files", "X1 files"]),
    ],
)
def test_what_the_model_is_given(pipeline, text, format, asked):
    assert pipeline.asked(text, format=format) == asked
    assert pipeline.translate(text, str, format=format) == text


@pytest.mark.parametrize(("alone", "flags"), [("Enregistrer", []), ("Mémoriser", ["markup"])])
def test_a_tag_whose_words_are_not_found_is_flagged(pipeline, alone, flags):
    said = {"Save": alone, "Click Save to keep your changes.": "Cliquez sur Enregistrer pour garder vos changements."}
    document = pipeline.document("Click **Save** to keep your changes.", said.get, checks="warn", target="fr")
    assert [flag for span in document.flagged for flag in span.flags] == flags


def test_a_long_translation_with_as_many_words_as_its_source_is_no_evidence_for_a_tag(pipeline):
    text = "Please make sure of it first by searching through all of our **issues**."
    said = "Bitte prüfen Sie es zuerst, indem Sie in all unseren alten Ausgaben suchen."
    document = pipeline.document(text, lambda source: "Fragen" if source == "issues" else said, checks="warn")
    assert [span.flags for span in document.flagged] == [["markup"]]


@pytest.mark.parametrize(
    ("text", "said", "repaired"),
    [
        ("It is 8' long.", "Il fait 8 po de long.", "Il fait 8 pieds de long."),
        ("It costs $1,299.50.", "Il coûte 1,299.50 $.", "Il coûte 1 299,50 $."),
        ("Use 3.11 in tests.", "Utilisez 3.11 dans les tests.", "Utilisez 3.11 dans les tests."),
    ],
)
def test_amounts_keep_their_units_and_take_the_targets_separators(pipeline, text, said, repaired):
    assert pipeline.translate(text, lambda _: said, checks="repair", target="fr") == repaired
