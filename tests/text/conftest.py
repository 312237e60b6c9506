import pytest

from seqserve.formats import FORMATS, Options
from seqserve.store.manifest import Manifest
from seqserve.text import segment
from seqserve.text.document import Document
from seqserve.text.languages import Pairs
from seqserve.text.splitter import Splitter
from seqserve.text.tokenizers import Tokenizer
from tests.support.checkpoints import t5_small
from tests.support.server import serve


def _output(answer):
    return answer if isinstance(answer, segment.Output) else segment.Output([answer])


class Pipeline:
    """The text layer with t5-small's tokenizer, and any function as its model."""

    def __init__(self, folder):
        manifest = Manifest.read(folder)
        self.tokenizer = Tokenizer(folder, manifest)
        self.splitter = Splitter(self.tokenizer, manifest.max_source_tokens)
        self.pair = Pairs(manifest).find("en", "de")

    def styled(self, text, format="text", split="sentences"):
        for unit in FORMATS[format].read(text, Options()):
            if isinstance(unit, str):
                yield unit, None
            else:
                style = self.splitter.style(unit, self.pair, split)
                yield from ((part, style) for part in self.splitter.split(unit, self.pair, split))

    def parts(self, text, **options):
        return [part for part, _ in self.styled(text, **options)]

    def document(self, text, model, **options):
        document, segments = Document(), []
        for part, style in self.styled(text, **options):
            if isinstance(part, str):
                document.keep(part)
            else:
                segments.append((document.reserve(part.text), segment.translate(part, style)))
        for place, steps in segments:
            step = next(steps)
            while not isinstance(step, segment.Output):
                step = segment.advance(steps, [_output(model(source)) for source in step])
            document.fill(place, step)
        return document

    def translate(self, text, model, **options):
        return self.document(text, model, **options).result().texts[0]

    def asked(self, text, **options):
        """What a model that carries every stand-in is given."""
        sources = []
        self.translate(text, lambda source: sources.append(source) or source, **options)
        return sources


@pytest.fixture(scope="session")
def pipeline():
    return Pipeline(t5_small("int8"))


@pytest.fixture(scope="package")
def server():
    """The real t5-small in int8."""
    with serve(t5_small("int8").parents[1]) as running:
        yield running
