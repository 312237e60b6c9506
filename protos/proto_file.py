"""The text of a `.proto` file, read through protoc and only ever added to."""

import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorSet

WIDTH = 120


class ProtoFile:
    """`messages` has the type of each field, such as "repeated string", by the names of its message and itself."""

    def __init__(self, text: str) -> None:
        self.text = text
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "inference.proto").write_text(text)
            command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "-oparsed", "inference.proto"]
            subprocess.run(command, cwd=folder, check=True)
            [file] = FileDescriptorSet.FromString(Path(folder, "parsed").read_bytes()).file
        self.methods = {method.name for service in file.service for method in service.method}
        self.messages = {
            message.name: {field.name: _type(field, message) for field in message.field}
            for message in file.message_type
        }
        self._last_numbers = {
            message.name: max([0, *(f.number for f in message.field), *(r.end - 1 for r in message.reserved_range)])
            for message in file.message_type
        }

    def add_method(self, name: str, request: str, reply: str) -> None:
        self.methods.add(name)
        self._append(r"service \w+", [f"rpc {name}({request}) returns ({reply});"])

    def add_message(self, name: str, oneof: str | None = None) -> None:
        """With `oneof`, all its fields will be the alternatives of one of that name."""
        self.messages[name], self._last_numbers[name] = {}, 0
        self.text += f"\nmessage {name} {{\n" + (f"  oneof {oneof} {{\n  }}\n" if oneof else "") + "}\n"

    def add_field(self, message: str, name: str, type: str, comment: str | None, oneof: bool = False) -> None:
        """Its number follows the highest that is used or reserved."""
        self.messages[message][name] = type.removeprefix("optional ")
        self._last_numbers[message] += 1
        lines = [f"// {line}" for line in textwrap.wrap(comment or "", WIDTH - len("    // "))]
        self._append(f"message {message}", [*lines, f"{type} {name} = {self._last_numbers[message]};"], 1 + oneof)

    def _append(self, block: str, lines: list[str], depth: int = 1) -> None:
        text = re.sub(rf"(?m)^({block} \{{)\}}", "\\1\n}", self.text)
        found = re.search(rf"(?ms)^{block} \{{.*?^(?={'  ' * (depth - 1)}\}})", text)
        assert found, block
        self.text = text[: found.end()] + "".join(f"{'  ' * depth}{line}\n" for line in lines) + text[found.end() :]


def _type(field: FieldDescriptorProto, message: DescriptorProto) -> str:
    name = field.type_name.rpartition(".")[2] or field.Type.Name(field.type).removeprefix("TYPE_").lower()
    for entry in message.nested_type:
        if entry.name == name and entry.options.map_entry:
            return f"map<{', '.join(_type(part, entry) for part in entry.field)}>"
    return f"repeated {name}" if field.label == field.LABEL_REPEATED else name
