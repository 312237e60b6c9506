"""Telling that a file is not in the format that was stated. The lenient formats would read it, and damage it."""

import regex

# Formats that we do not read, whose syntax would be taken for prose.
_UNSUPPORTED = {
    *(".ini", ".cfg", ".conf", ".toml", ".env", ".ftl", ".stringsdict", ".plist", ".rc", ".lang", ".ass", ".ssa"),
    *(".rst", ".adoc", ".tex", ".org", ".ipynb", ".jsonl", ".json5", ".svg", ".xaml", ".css", ".sql", ".sh"),
    *(".js", ".mjs", ".jsx", ".tsx", ".vue", ".svelte", ".php", ".py", ".rb", ".go", ".java", ".lua", ".dart"),
}
_SIGNS = {
    "json": regex.compile(r'\A\s*+(?:\[\s*+)?(?:\{\s*+"(?:[^"\\\n]|\\.)*+"\s*+:|(?<=\[\s*)"[^"\n]*+"\s*+[,\]])'),
    "po": regex.compile(r'(?m)\A(?:\s*+#.*+)*+\s*+msg(?:id|ctxt) "'),
    "vtt": regex.compile(r"\A\s*+WEBVTT"),
    "srt": regex.compile(r"\A\s*+\d++\s++\d++:\d\d:\d\d[,.]\d++ *+-->"),
    "xml": regex.compile(r"\A\s*+<\?xml(?![^<]*+<(?i:!doctype )?html)"),
    "strings": regex.compile(r'(?s)\A(?:\s*+(?:/\*.*?\*/|//[^\n]*+))*+\s*+"[^"\n]*+" *+= *+"[^\n]*";'),
}
_LENIENT = ("text", "markdown", "html", "yaml", "properties")
_ASSIGNMENT = regex.compile(
    r"""\s*+(?:[\w.\[\]"'$-]++\s*+(?:=|=>)\s*+\S|[\w.-]++:\s*+$|\s++[\w.-]++: |\[[\w. -]++\]\s*+$)|.*[{;]\s*+$"""
)


def objection(stated: str, named: str | None, suffix: str, sample: str) -> str:
    """Why the file is not in the stated format, if it is not. `named` is the format that its name gives."""
    if named == stated or {named, stated} == {"html", "xml"}:
        return ""
    if named and named != "text" and not (named == "xml" and stated in ("resx", "ts")):
        return f"its name says {named}; leave `format` out, or rename the file"
    if suffix in _UNSUPPORTED and not (suffix == ".lang" and stated == "properties") and stated in _LENIENT:
        return f"{suffix} is a format that seqserve does not read, and would be damaged; convert it to PO or XLIFF"
    if stated not in _LENIENT:  # its parser tells
        return ""
    if found := next((name for name, sign in _SIGNS.items() if sign.match(sample)), None):
        return f"it looks like {found}; state that `format`"
    lines = [line[:300] for line in sample.splitlines()[:200] if line.strip() and line.lstrip()[0] not in "#/"]
    if stated == "text" and lines[1:] and 2 * sum(bool(_ASSIGNMENT.match(line)) for line in lines) > len(lines):
        return "it looks like keys with values, or code; state its `format`, such as properties or yaml"
    return ""
