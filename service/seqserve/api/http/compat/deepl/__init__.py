"""DeepL's API: texts, documents and glossaries."""

from seqserve.api.http.compat.deepl import documents, glossaries, text

ROUTES = [*text.ROUTES, *documents.ROUTES, *glossaries.ROUTES]
