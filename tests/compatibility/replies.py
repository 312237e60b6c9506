"""Asks a server of any release, and compares its replies with those on record."""

import pytest


def ask(server, folder, method, fields):
    """A `file` among the fields names one in `folder`."""
    if "file" in fields:
        form = {name: value for name, value in fields.items() if name != "file"}
        response = server.http.post(f"/v1/{method}", data=form, files={"file": (folder / fields["file"]).read_bytes()})
    else:
        response = server.http.post(f"/v1/{method}", json=fields)
    assert response.status_code == 200, (fields, response.text)
    return response.json()


def agrees(found, released):
    """A reply may gain fields, and a warning of text that the model cannot read. Numbers may be rounded otherwise."""
    if isinstance(released, dict):
        if "warnings" in found:
            found = found | {"warnings": [each for each in found["warnings"] if "cannot read" not in each]}
        return all(name in found and agrees(found[name], value) for name, value in released.items())
    if isinstance(released, list):
        return len(found) == len(released) and all(map(agrees, found, released))
    return found == (pytest.approx(released, abs=1e-3) if isinstance(released, float) else released)
