"""Adds to `inference.proto` the methods, messages and fields that the schemas have and it lacks."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from proto_file import ProtoFile
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from schema_types import alternatives, camel_case, is_nullable

from seqserve.contracts import glossaries, jobs, schema

SCALARS = {str: "string", datetime: "string", bytes: "bytes", bool: "bool", int: "int64", float: "double"}
# The messages of the methods that are not tasks.
OTHER_MESSAGES: dict[str, type[BaseModel]] = {
    "ListModelsReply": schema.ModelList,
    "NewGlossary": glossaries.NewGlossary,
    "Glossary": glossaries.Glossary,
    "GlossaryList": glossaries.GlossaryList,
    "NewJob": jobs.NewJob,
    "Job": jobs.Job,
    "JobList": jobs.JobList,
}
ONLY_IN_SCHEMAS = {"stream"}  # a stream has a method of its own
ONLY_IN_PROTO = {"never_stop_early", "glossary_id"}  # each is the second type of a schema's field
# A field of two types that many requests share, as the two fields that stand for it.
SPLIT_FIELDS = {
    "early_stopping": [
        ("early_stopping", "optional bool", None),
        ("never_stop_early", "bool", 'As `early_stopping: "never"` in JSON.'),
    ]
}


class OutOfStepError(Exception):
    """What only a person can mend."""


def completed(text: str, tasks: Iterable[Any]) -> str:
    """Nothing that is there is changed. Raises OutOfStepError."""
    completion = _Completion(ProtoFile(text))
    for task in tasks:
        completion.task(task)
    for message, model in OTHER_MESSAGES.items():
        completion.message(message, model)
    completion.require_no_spare_fields()
    return completion.file.text


class _Completion:
    def __init__(self, file: ProtoFile) -> None:
        self.file = file
        self._models: dict[str, set[type[BaseModel]]] = defaultdict(set)  # a message may stand for several

    def task(self, task: Any) -> None:
        name = camel_case(task.name)
        self.message(f"{name}Request", task.request)
        self.message(f"{name}Reply", task.reply)
        if name not in self.file.methods:
            self.file.add_method(name, f"{name}Request", f"{name}Reply")
        if not task.events:
            return
        if f"{name}Stream" not in self.file.methods:
            self.file.add_method(f"{name}Stream", f"{name}Request", f"stream {name}Event")
        if f"{name}Event" not in self.file.messages:
            self.file.add_message(f"{name}Event", oneof="event")
        for event, model in {**task.events, "result": task.reply}.items():
            present = self.file.messages[f"{name}Event"].get(event)
            type = self._type(model, present)
            if not present:
                self.file.add_field(f"{name}Event", event, type, None, oneof=True)

    def message(self, message: str, model: type[BaseModel]) -> None:
        if model in self._models[message]:
            return
        if any(other.__name__ == model.__name__ for other in self._models[message]):
            raise OutOfStepError(f"Two schemas are named {model.__name__}; rename the new one.")
        self._models[message].add(model)
        if message not in self.file.messages:
            self.file.add_message(message)
        for name, field in model.model_fields.items():
            if name not in ONLY_IN_SCHEMAS:
                self._field(message, name, field)

    def require_no_spare_fields(self) -> None:
        for message, models in self._models.items():
            known = ONLY_IN_PROTO.union(*(model.model_fields for model in models))
            for name in self.file.messages[message].keys() - known:
                raise OutOfStepError(f"{message}.{name} is in no schema; remove it, and mark its number `reserved`.")

    def _field(self, message: str, name: str, field: FieldInfo) -> None:
        present = self.file.messages[message].get(name)
        try:
            type = self._type(field.annotation, present)
        except TypeError:
            if present:
                return
            if name in SPLIT_FIELDS:
                for part, type, description in SPLIT_FIELDS[name]:
                    self.file.add_field(message, part, type, description)
                return
            raise OutOfStepError(
                f"Protobuf has no type for {field.annotation}; write {message}.{name} by hand."
            ) from None
        if not present:
            if type in ("bool", "int64", "double") and (
                is_nullable(field.annotation) or _needs_presence(field, message)
            ):
                type = f"optional {type}"
            self.file.add_field(message, name, type, field.description)
        elif re.sub(r"\bu?int(32|64)\b", "int64", present) != type:
            raise OutOfStepError(f"{message}.{name} is `{present}`, and its schema needs `{type}`.")

    def _numbers(self) -> str:
        """Protobuf has no list inside a map, so a message holds it."""
        if "Numbers" not in self.file.messages:
            self.file.add_message("Numbers")
            self.file.add_field("Numbers", "values", "repeated double", None)
        return "Numbers"

    def _type(self, annotation: Any, present: str | None) -> str:
        """Completes the messages that it names, which `present` may know by other names. Raises TypeError."""
        kinds = [kind for kind in alternatives(annotation) if kind is not NoneType]
        if len(kinds) == 2 and get_origin(kinds[1]) is list and alternatives(get_args(kinds[1])[0]) == kinds[:1]:
            del kinds[0]  # one or a list is a list
        if len(kinds) != 1:
            raise TypeError
        [kind] = kinds
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Literal:
            return self._type(type(arguments[0]), present)
        if origin in (list, dict):
            element = self._type(arguments[-1], present and present.removesuffix(">").split()[-1])
            if origin is dict and element == "repeated double":
                element = self._numbers()
            if " " in element:
                raise TypeError
            return f"repeated {element}" if origin is list else f"map<{self._type(arguments[0], None)}, {element}>"
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            known = [message for message, models in self._models.items() if kind in models]
            message = present if present in self.file.messages else [*known, kind.__name__][0]
            self.message(message, kind)
            return message
        if kind not in SCALARS:
            raise TypeError
        return SCALARS[kind]


def _needs_presence(field: FieldInfo, message: str) -> bool:
    """Protobuf does not send a plain field's zero, and a request's schema would then fill in its default."""
    return bool(message.endswith("Request") if field.is_required() else field.default)
