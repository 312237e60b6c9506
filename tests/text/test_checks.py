"""What each check passes and flags, and what repairs do with a model that is given as a table."""

import pytest

from seqserve.text.checking.faults import Fault, flags
from seqserve.text.marked import UNKNOWN
from seqserve.text.steps import Beams, Candidates


def flagged(pipeline, source, translation, pair="en-de"):
    checker = pipeline.checker("warn", *pair.split("-"))
    return flags(checker.review(source, translation, []).faults)


@pytest.mark.parametrize(
    ("pair", "source", "translation"),
    [
        ("en-de", "It costs $1,299.50.", "Es kostet 1.299,50 US-Dollar."),
        ("en-fr", "It costs £1,299.50.", "Il coûte 1\u202f299,50 livres sterling."),
        ("en-ro", "They paid €20 million.", "Au plătit 20 de milioane de euro."),
        ("en-de", "They paid $5bn for 3,000 flats.", "Sie zahlten 5 Mrd. USD für 3000 Wohnungen."),
        ("en-zh", "The city has 2 million people and very many parks.", "这座城市有200万人和很多公园。"),
        ("en-ar", "She has 25 books.", "لديها ٢٥ كتابا."),
        ("en-hi", "It costs ₹150,000.", "इसकी कीमत 1,50,000 रुपये है।"),
        ("de-en", "Es sind 2,5 Milliarden Tonnen.", "There are 2.5 billion tons."),
        ("en-de", "Anna has 3 cats and twelve dogs.", "Anna hat drei Katzen und 12 Hunde."),
        ("en-fr", "Come at 5:30 pm on May 2.", "Venez à 17 h 30 le 2 mai."),
        ("en-de", "It began on 12/31/2020.", "Es begann am 31.12.2020."),
        ("en-de", "It was built in the 1990s.", "Es wurde in den 90ern gebaut."),
        ("en-fr", "It dates from the 19th century.", "Il date du XIXe siècle."),
        ("en-de", "Install version 1.2.3 now.", "Installieren Sie jetzt Version 1.2.3."),
        ("en-de", "It is 12 metres long and weighs 6 pounds.", "Mit 12 Metern Länge wiegt es 6 Pfund."),
        ("en-de", "It was 25 degrees, and we won by 15 points.", "Es waren 25 °C, und wir siegten mit 15 Punkten."),
        ("en-de", "My feet hurt.", "Meine Füße tun weh."),
        ("en-de", "Berlin", "Berlin"),
        ("en-ja", "The weather has been very good for the whole of this week.", "今週はずっと天気がとても良い。"),
        ("zh-en", "这周天气一直很好。", "The weather has been very good for the whole of this week."),
        ("en-xyz", "We sold 1,500 of them.", "Ka pu 1.500 lo mi."),
    ],
)
def test_a_right_translation_passes_in_any_locales_spelling(pipeline, pair, source, translation):
    assert flagged(pipeline, source, translation, pair) == []


@pytest.mark.parametrize(
    ("flag", "pair", "source", "translation"),
    [
        ("number", "en-de", "We sold 560,000 cars.", "Wir verkauften 58.000 Autos."),
        ("number", "en-fr", "We sold 820,000 cars.", "Nous avons vendu 82 000 voitures."),
        ("number", "en-de", "We sold 1,500 cars.", "Wir verkauften 1,500 Autos."),
        ("number", "en-de", "Anna has 1 cat.", "Anna hat keine Katze."),
        ("number", "en-ro", "We sold cars.", "Am vândut 40 de mașini."),
        ("number", "en-de", "It has 2 billion users.", "Es hat 2 Billionen Nutzer."),
        ("number", "en-fr", "It cost $5m.", "Il a coûté 5 $."),
        ("number", "en-de", "It fell to -15 today.", "Es fiel heute auf 15."),
        ("number", "en-zh", "It has 2 million users.", "它有2万用户。"),
        ("currency", "en-de", "The rent is £900.", "Die Miete beträgt 900 Euro."),
        ("currency", "en-ro", "The rent is 900 dollars.", "Chiria este de 900 de lei."),
        ("currency", "en-fr", "The rent is €900.", "Le loyer est de 900."),
        ("currency", "en-de", "The rent is 900.", "Die Miete beträgt 900 €."),
        ("currency", "en-de", "The rent is CHF 900.", "Die Miete beträgt 900 EUR."),
        ("currency", "en-de", "It was ten pounds.", "Es waren zehn Euro."),
        ("unit", "en-fr", "We walked 8 miles.", "Nous avons marché 8 km."),
        ("unit", "en-de", "It was 70°F there.", "Es waren dort 70 °C."),
        ("unit", "en-de", "It takes 24 hours.", "Es dauert 24 Tage."),
        ("unit", "en-de", "He is six feet tall.", "Er ist sechs Meter groß."),
        ("unit", "en-ro", "It holds 15 gallons.", "Are 15 baloane."),
        ("unknown_token", "en-de", "The oil is old.", f"Das {UNKNOWN}l ist alt."),
        ("untranslated", "en-fr", "Item 4 of 9", "Item 4 of 9."),
        ("untranslated", "en-de", "Settings", "Herr Settings"),
        ("language", "en-de", "The rooms are nice.", "The hotel is very clean and quiet."),
        ("language", "en-de", "The children are playing in the garden.", "Les enfants jouent dans le jardin."),
        ("length", "en-de", "He came home, and then he cooked dinner for all of us.", "Er kam heim."),
        ("placeholder", "en-de", "Open the page to see the list.", "Die Liste steht auf der Seite www.a.de."),
        ("length", "en-fr", "Sprite Yoga Strap 6 foot", "6 pieds"),
        ("length", "en-de", "He came home and " * 14 + "slept.", "Er kam nach Hause und " * 12 + "schl"),
        ("length", "en-zh", "He came home late in the evening, and then he cooked dinner for all of us.", "他回家了。"),
        ("length", "en-de", "Thank you.", "Vielen Dank, und das Personal ist sehr freundlich und sehr hilfsbereit."),
    ],
)
def test_a_wrong_translation_is_flagged(pipeline, flag, pair, source, translation):
    assert flagged(pipeline, source, translation, pair) == [flag]


@pytest.mark.parametrize(
    ("target", "source", "model", "expected"),
    [
        ("de", "The rent is £900.", ["Die Miete ist 900 Euro."], "Die Miete ist 900 £."),
        ("ro", "It is 3 feet long.", ["Are 3 metri lungime."], "Are 3 picioare lungime."),
        ("fr", "We sold 1,500 cars.", ["On a vendu 1,500 autos."], "On a vendu 1 500 autos."),
        ("de", "We got $3.5 million.", ["Wir bekamen 35 Euro.", "Wir bekamen X1."], "Wir bekamen 3,5 Millionen $."),
        ("de", "Item 4 Of 9", ["Item 4 Of 9", "Item 4 of 9", "Eintrag 4 von 9."], "Eintrag 4 von 9"),
    ],
)
def test_a_fault_is_repaired(pipeline, target, source, model, expected):
    answers = iter(model)
    document = pipeline.document(source, lambda text: next(answers, text), checks="repair", target=target)
    assert (document.texts(), document.faults) == ([expected], {})


def test_another_beam_keeps_unnumbered_placeholders_in_order(pipeline):
    swapped, ordered = "Die X2 Fotos von X1 löschen?", "Von X1 die X2 Fotos löschen?"

    def model(text):
        return Candidates([swapped, ordered] if isinstance(text, Beams) else [swapped])

    assert pipeline.translate("Delete %s's %d photos?", model, checks="repair") == "Von %s die %d Fotos löschen?"
    assert pipeline.document("Delete %s's %d photos?", model, checks="warn").faults == {Fault.ORDER: 1}
    assert pipeline.document("Delete %1$s's %2$d photos?", model, checks="warn").faults == {}


@pytest.mark.parametrize(("checks", "faults", "is_retried"), [("off", [], 0), ("warn", [1], 0), ("repair", [1], 1)])
def test_what_no_attempt_puts_right_is_flagged_where_it_stands(pipeline, checks, faults, is_retried):
    asked = []

    def model(text):
        asked.append(text)
        return "Es regnet 🙂." if "rains" in text else "Wir haben 7 Hunde."

    document = pipeline.document("It rains.\n- We have 4 dogs.", model, checks=checks)
    [text] = document.texts()
    assert text == "Es regnet 🙂.\n- Wir haben 7 Hunde."
    assert (list(document.faults.values()), len(asked) > 2) == (faults, is_retried)
    spans = [(text[span.start : span.end], span.flags) for span in document.flagged]
    assert spans == [("Wir haben 7 Hunde.", ["number"])] * len(faults)
    assert ["segment 2 of 2" in warning for warning in document.warnings()] == [True] * len(faults)


def test_a_sentence_in_the_target_language_is_kept_and_one_in_a_third_is_flagged(pipeline):
    text = "The dog is old. Der Zug kommt heute später. Il pleut beaucoup dans cette ville."
    document = pipeline.document(text, lambda text: "Der Hund ist schon sehr alt.", checks="repair")
    assert document.texts() == ["Der Hund ist schon sehr alt. Der Zug kommt heute später. Der Hund ist schon sehr alt."]
    assert document.faults == {Fault.ALREADY: 1, Fault.FOREIGN: 1}


@pytest.mark.parametrize(
    ("language", "word"),
    [
        *(("de", word) for word in ("Öffnung", "Änderungen", "Ärzte", "Österreich", "Ägypten", "Ähnliche")),
        *(("fr", word) for word in ("Être", "Ça", "À", "œufs", "œuvre")),
        *(("ro", word) for word in ("Și", "Școala", "Țara")),
    ],
)
def test_a_letter_that_the_model_cannot_write_is_restored(pipeline, language, word):
    locale = pipeline.checker(target=language).target
    assert pipeline.splitter.letters.restored(f"{UNKNOWN}{word[1:]} x", locale) == f"{word} x"


@pytest.mark.parametrize("word", ["Äpfel", "Örtliche", "Ästhetik", "Ära", "Öl", "Äste"])
def test_no_letter_is_guessed_wrongly(pipeline, word):
    lacking = UNKNOWN + word[1:]
    assert pipeline.splitter.letters.restored(lacking, pipeline.checker().target) in (word, lacking)
