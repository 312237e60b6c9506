"""How a request's decoding options combine with those of `model.yaml` and of the checkpoint."""

from typing import Any

from seqserve.contracts.options import DecodingOptions

_OPTIONS = tuple(DecodingOptions.model_fields)
_LENGTHS = ("max_new_tokens", "min_new_tokens")


def merged(checkpoint: DecodingOptions, *choices: DecodingOptions, translating: bool = False) -> dict[str, Any]:
    """The options that any of them states; a later one wins. A translation ignores the checkpoint's lengths."""
    options = stated(checkpoint)
    if translating:
        options = {name: value for name, value in options.items() if name not in _LENGTHS}
    for chosen in choices:
        options = _override(options, stated(chosen))
    return options


def stated(options: DecodingOptions) -> dict[str, Any]:
    values = options.__dict__
    return {name: values[name] for name in _OPTIONS if values[name] is not None}


def _override(defaults: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """A default that contradicts a choice gives way: to ask for samples is to ask for no beams, and the reverse."""
    if chosen.get("temperature") == 0:
        chosen = {"num_beams": 1} | chosen | {"do_sample": False, "temperature": 1.0}
    options = defaults | chosen
    if options.get("num_beams", 1) > 1 and options.get("do_sample"):
        if "do_sample" not in chosen:
            options["do_sample"] = False
        elif "num_beams" not in chosen:
            options["num_beams"] = 1
    if "num_return_sequences" in options.keys() - chosen.keys() and not options.get("do_sample"):
        options["num_return_sequences"] = min(options["num_return_sequences"], options.get("num_beams", 1))
    return options
