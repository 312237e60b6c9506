"""Files through their formats, with a function in the place of the model."""

import io
import re
import zipfile

import docx

from seqserve.formats import FORMATS, Options, files, tmx
from seqserve.formats.memory import Memory
from seqserve.text.marked import Marked

HOSTILE = """ <&>"': #x, 5% \\ ]]>"""
# What the text layer, which is not run here, keeps from a model.
_SYNTAX = re.compile(r"\{\w+, \w+,|\w+ \{(?=#)|\{\{\w+:|\{\w+\}|<a [^<>]+>|</a>|https?://\S+|%\w")


def shout(unit):
    """Capitals, with every mark and escape in its place."""
    kept = {at for found in _SYNTAX.finditer(unit.marked.text) for at in range(*found.span())}
    pairs = enumerate(zip(unit.marked.text, unit.marked.written, strict=True))
    return "".join(own.upper() if own == character and at not in kept else own for at, (character, own) in pairs)


def saying(text):
    """A model that always writes this."""
    return lambda unit: "".join(unit.syntax.write(text, Marked.of("")))


def opened(name, data, existing=None, encoding=None, memory=None, **options):
    data, existing = (each.encode() if isinstance(each, str) else each for each in (data, existing))
    format, options = files.identify(name, data), Options(**{"target": "de"} | options)
    file = files.File(FORMATS[format], options, encoding)
    list(file.read(data, existing, None if memory is None else Memory(tmx.load(memory), name, format, options.target)))
    return file


def finished(name, data, model=shout, **options):
    file = opened(name, data, **options)
    list(file.write([model(unit) for unit in file.units], "en"))
    return file


def faults(file):
    """The flags that reading the file back gave, by unit."""
    return {each.name: flag for each in file.occurrences for flag, _ in each.faults}


def translated(name, data, model=shout, **options):
    """Text for text, and bytes for bytes."""
    file = finished(name, data, model, **options)
    return file.content.decode() if isinstance(data, str) else file.content


def asked(name, data, **options):
    """Each unit's text, with ◊ for a span, ‹ and › for an element's ends, and · for a point."""
    shown = str.maketrans("\ufdd0\ufdd2\ufdd3\ufdd4\u2029", "◊‹›·¶")
    return [unit.marked.text.translate(shown).strip() for unit in opened(name, data, **options).units]


def word_document():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "The header"
    document.sections[0].footer.paragraphs[0].text = "The footer"
    paragraph = document.add_paragraph("The ho", "Quote")
    paragraph.add_run("use is ")
    paragraph.add_run("very old").bold = True
    paragraph.add_run(".\tIt is <red>.")
    document.add_table(1, 1).cell(0, 0).text = "The cell"
    document.save(saved := io.BytesIO())
    return saved.getvalue()


def package(body, part="document", **others):
    kind = "document.main" if part == "document" else part
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        types = f'<Types><Override PartName="/word/a.xml" ContentType="x.wordprocessingml.{kind}+xml"/></Types>'
        packed.writestr("[Content_Types].xml", types)
        packed.writestr("word/a.xml", f'<w:{part} xmlns:w="w">{body}</w:{part}>')
        for name, content in others.items():
            packed.writestr(name, content)
    return saved.getvalue()
