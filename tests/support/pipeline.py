"""The text layer with a real tokenizer, and any function as its model."""

from seqserve.formats import FORMATS, Options
from seqserve.store.manifest import Manifest
from seqserve.text.assembler import Assembler
from seqserve.text.checking import locales
from seqserve.text.checking.checks import Checker
from seqserve.text.draft import Draft
from seqserve.text.glossary import Terms
from seqserve.text.languages import Pairs
from seqserve.text.splitting.splitter import Splitter
from seqserve.text.steps import Candidates
from seqserve.text.tokenizers import Tokenizer
from seqserve.text.units import Unit


class Pipeline:
    """Options are a request's fields, except that `checks` is off unless it is given."""

    def __init__(self, folder):
        manifest = Manifest.read(folder)
        self.tokenizer = Tokenizer(folder, manifest)
        self.splitter = Splitter(self.tokenizer, manifest.max_source_tokens)
        self.pair = Pairs(manifest).find("en", "de")

    def checker(self, checks="off", source="en", target="de", glossary=None):
        return Checker(
            checks, locales.of(source), locales.of(target), self.splitter.lexicon, glossary and Terms(glossary)
        )

    def parts(self, text, format="text", split="sentences"):
        parts = []
        for unit in FORMATS[format].read(text, Options()):
            style = isinstance(unit, Unit) and self.splitter.style(unit.syntax, self.pair, split, self.checker())
            parts += self.splitter.split(unit.marked, style, self.pair, split) if style else [unit]
        return parts

    def document(self, text, model, format="text", split="sentences", attributes=False, **options):
        draft = Draft(self.splitter, self.pair, self.checker(**options), Assembler(), split)
        parts = FORMATS[format].read(text, Options(self.pair.target, attributes=attributes))
        for segment in filter(None, draft.segments(parts)):
            while segment.asks:
                segment.answer(
                    [each if isinstance(each, Candidates) else Candidates([each]) for each in map(model, segment.asks)]
                )
        return draft.assembler

    def translate(self, text, model, **options):
        return self.document(text, model, **options).texts()[0]

    def asked(self, text, **options):
        """What a model that carries every placeholder token is given."""
        sources = []
        self.translate(text, lambda source: sources.append(source) or source, **options)
        return sources
