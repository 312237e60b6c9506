"""The languages behind the group names of OPUS-MT's Marian models, which their checkpoints do not list.

The names in capitals are those of transformers' converter. The others are ISO 639-5's families, with those of
their larger languages that the Tatoeba Challenge's models are trained on. `languages` in model.yaml overrides either.
"""

_MEMBERS = {
    "ROMANCE": "fr es pt it ro ca gl oc wa frp rm lld fur lij lmo lad an mwl co nap scn vec sc la",
    "NORTH_EU": "de nl fy af SCANDINAVIA",
    "SCANDINAVIA": "da fo is NORWAY sv",
    "NORWAY": "no nn",
    "SAMI": "se sma smj smn sms",
    "CELTIC": "ga cy br gd kw gv",
    "ZH": "zh zh-Hant yue",
    "zle": "ru uk be rue",
    "zlw": "pl cs csb dsb hsb",
    "zls": "bg mk sl hr bs sr sr-Latn",
    "sla": "zle zlw zls",
    "bat": "lt lv ltg",
    "gmq": "SCANDINAVIA",
    "gmw": "en de nl af fy lb nds yi",
    "gem": "gmw gmq",
    "roa": "fr es pt it ro ca gl oc wa rm an ast co ht",
    "itc": "roa la",
    "cel": "CELTIC",
    "grk": "el grc",
    "inc": "hi bn ur mr gu pa or as ne si sd",
    "iir": "inc fa ps tg os ku",
    "ine": "gem itc sla bat cel grk iir sq hy",
    "fiu": "fi et hu se",
    "urj": "fiu",
    "trk": "tr az kk ky uz tk tt ba cv ug",
    "sem": "ar he mt am ti",
    "afa": "sem ha so kab",
    "dra": "ta te kn ml",
    "bnt": "sw zu xh sn ny rw rn ln lg ts",
    "alv": "bnt yo ig ee wo sg ff",
    "nic": "alv",
    "aav": "vi km",
    "pqe": "mi sm to fj ty haw",
    "tai": "th lo",
    "mul": "ine urj trk afa dra nic aav pqe tai zh zh-Hant ja id ms jv su mg my bo mn ka eu eo",
}


def members(code: str) -> list[str]:
    """The languages of a group, or the code itself where it names none."""
    if code not in _MEMBERS:
        return [code]
    return list(dict.fromkeys(language for member in _MEMBERS[code].split() for language in members(member)))
