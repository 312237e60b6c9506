"""How the tests are shared among pytest-xdist's workers, with `--dist loadgroup --no-loadscope-reorder`."""

import gc

import pytest

# A folder whose tests share servers through its conftest.py goes to one worker; elsewhere each file does.
WHOLE = ("api", "text", "compatibility")
# The longest come first, so that the workers end on short files, and together.
FIRST = (*WHOLE, "speech", "fleet", "serving", "modules", "export")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    for item in items:
        folder = item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(folder if folder in WHOLE else f"{folder}.{item.path.stem}"))
    items.sort(key=lambda item: (*FIRST, item.path.parent.name).index(item.path.parent.name))


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks the million objects of torch and transformers
