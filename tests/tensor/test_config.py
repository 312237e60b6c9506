import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqserve.errors import ModelError
from seqserve.store import config, pbtxt

TRITON = """
name: "ranker"  # a comment with a { in it
max_batch_size: 4
input [ { name: "ids" data_type: TYPE_INT64 dims: [ -1 ] },
        { name: "text", data_type: TYPE_STRING, dims: 1, reshape: { shape: [ ] }, optional: true } ]
output { name: "score" data_type: TYPE_FP32 dims: [ 2, 3 ] label_filename: "labels.txt" }
version_policy: { specific: { versions: [ 1, 3 ] } }
dynamic_batching { max_queue_delay_microseconds: 100 }
"""


def read(folder, text, name="model.yaml", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return config.read(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_model_yaml_is_read_however_an_editor_saved_it(tmp_path, encoding):
    text = "# für GPUs\r\nproviders: [CUDAExecutionProvider, CPU]\r\nmemory: 1GiB\r\n"
    text += "languages: [{sources: no, targets: en}]"
    stated, warnings = read(tmp_path, text, encoding=encoding)
    assert ["Windows-1252" in warning for warning in warnings] == [True] * (encoding == "cp1252")
    assert (stated.providers, stated.memory, stated.languages[0].sources) == (["cuda", "cpu"], 2**30, ["no"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optimisation: all", "model.yaml has the unknown key 'optimisation'; the nearest known one is 'optimization'"),
        ("defaults: {beams: 4}", "'defaults.beams'; the nearest known one is 'num_beams'"),
        ("inputs: [{name: x, dtype: FP32, shape: [1]}]", "'inputs.0.dtype'; the nearest known one is 'datatype'"),
        ("optimization: fast", "'extended', 'basic' or 'disabled'"),
        ("workers: 0", "invalid at workers"),
        ("probes: ../../other.npz", "invalid at probes"),
        ("workers: [", "not valid YAML"),
        ("- workers", "must hold `key: value` lines"),
    ],
)
def test_a_mistake_in_model_yaml_is_named(tmp_path, text, message):
    with pytest.raises(ModelError) as error:
        read(tmp_path, text)
    assert message in str(error.value)


def test_a_triton_config_is_honoured_and_its_other_keys_are_listed(tmp_path):
    stated, [warning] = read(tmp_path, TRITON, "config.pbtxt")
    assert (stated.max_batch_size, stated.versions) == (4, [1, 3])
    assert [tuple(each.model_dump().values()) for each in stated.inputs + stated.outputs] == [
        ("ids", "INT64", [-1, -1], False, None),
        ("text", "BYTES", [-1, 1], True, [-1]),
        ("score", "FP32", [-1, 2, 3], False, None),
    ]
    assert warning.endswith("dynamic_batching, name, output.label_filename.")


def test_model_yaml_wins_over_a_triton_config(tmp_path):
    read(tmp_path, TRITON, "config.pbtxt")
    stated, _ = read(tmp_path, "max_batch_size: 16")
    assert (stated.max_batch_size, stated.versions) == (16, [1, 3])


@settings(deadline=None)
@given(st.integers(0, len(TRITON)), st.integers(0, 30), st.text('{}[]<>:"#, \n1a', max_size=4))
def test_a_damaged_triton_config_is_read_or_refused_with_a_reason(start, length, inserted):
    try:
        found, _ = pbtxt.translate(TRITON[:start] + inserted + TRITON[start + length :])
    except ValueError as error:
        assert str(error)
    else:
        assert set(found) <= set(config.ModelConfig.model_fields)
