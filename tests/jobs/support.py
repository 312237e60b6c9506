import json

from tests.support.checkpoints import SENTENCES

OPTIONS = {"max_new_tokens": 4}


def numbered(count):
    return [{"id": number, "input": f"{SENTENCES[number % 4]} {number}"} for number in range(count)]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def parsed(content):
    return [json.loads(line) for line in content.splitlines()]


def generated(models, rows):
    """Each row's id, with what /v1/generate answers for it."""
    outputs = models.generate([row["input"] for row in rows], model="t5", **OPTIONS).outputs
    return [(row["id"], output.text) for row, output in zip(rows, outputs, strict=True)]


def outputs(rows):
    return [(row["id"], row["output"]) for row in rows]
