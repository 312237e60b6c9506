"""The mirror and exports, with obstore's store in memory as the bucket."""

import hashlib
import random

import pytest
from obstore.store import MemoryStore

import seqserve
from seqserve.buckets import client, layout, outlines, publishing
from seqserve.buckets.mirror import Mirror
from seqserve.contracts.addresses import Address, locate
from seqserve.errors import ExportError, InvalidRequest, Unavailable
from seqserve.export import export_checkpoint
from tests.serving.support import multiplier
from tests.support.checkpoints import checkpoint, exported
from tests.support.server import wait_for

ADDRESS = "s3://models/live"


class Store:
    """It notes what is read, and can be away."""

    def __init__(self):
        self.inner, self.read, self.is_away = MemoryStore(), [], False

    def __getattr__(self, name):
        if self.is_away:
            raise ConnectionRefusedError("Connection refused")
        return getattr(self.inner, name)

    def get(self, key, **options):
        self.read.append(key)
        return self.__getattr__("get")(key, **options)


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    store = Store()
    monkeypatch.setattr(client, "connect", lambda *_: store)
    monkeypatch.setattr(outlines, "_SETTLE_S", 0)
    monkeypatch.setenv("SEQSERVE_MIRROR_DIR", str(tmp_path / "mirror"))
    monkeypatch.setenv("SEQSERVE_WORKERS", "1")
    return store


def factor(models, name="m"):
    return models.predict({"x": [[1.0]]}, model=name).outputs["y"].item()


@pytest.mark.parametrize("seed", range(3))
def test_a_version_appears_with_its_last_file_whatever_the_order(bucket, tmp_path, seed):
    mirror, files = Mirror(locate(ADDRESS), tmp_path, 1 << 30), sorted(exported().iterdir())
    random.Random(seed).shuffle(files)
    for path in files:
        assert mirror.scan({}, lambda _: None) == {}
        bucket.put(f"t5/1/{path.name}", path)
    assert mirror.scan({}, lambda _: None)["t5"].versions[1].error is None
    assert set(bucket.read) == {"t5/1/SHA256SUMS", "t5/1/manifest.json"}
    mirror.close()


def test_a_file_that_differs_from_its_digest_fails_its_version_until_it_is_mended(bucket):
    bucket.put("m/1/model.onnx", multiplier(1))
    bucket.put("m/2/SHA256SUMS", f"{hashlib.sha256(multiplier(2)).hexdigest()}  ./model.onnx\n".encode())
    bucket.put("m/2/model.onnx", multiplier(7))
    with seqserve.open(ADDRESS, poll_interval=0.05) as models:
        assert factor(models) == 1
        assert "m/2/model.onnx does not have the digest" in models.models().models[0].versions[1].error
        bucket.put("m/2/model.onnx", multiplier(2))
        wait_for(lambda: factor(models) == 2)


def test_on_demand_models_are_fetched_when_needed_and_take_turns_on_a_small_disk(bucket, tmp_path):
    for number, name in enumerate("ab", 1):
        bucket.put(f"{name}/1/model.onnx", multiplier(number))
    bucket.put("a/training/checkpoint.bin", b"unused")
    with seqserve.open(ADDRESS, load="on_demand", max_mirror_bytes=len(multiplier(1)) + 10) as models:
        assert bucket.read == []
        assert [factor(models, name) for name in "aab"] == [1, 1, 2]
        assert bucket.read == ["a/1/model.onnx", "b/1/model.onnx"]
    assert [path.read_bytes() for path in tmp_path.rglob("*.onnx") if path.stat().st_size] == [multiplier(2)]

    bucket.is_away = True
    with seqserve.open(ADDRESS, load="on_demand") as models:
        assert factor(models, "b") == 2
        assert "last mirrored" in models.models().models[0].warnings[0]
        with pytest.raises(Unavailable, match=r"not been mirrored.*Connection refused"):
            factor(models, "a")
    with pytest.raises(Unavailable, match="s3://other cannot be listed"):
        seqserve.open("s3://other")


def test_settings_and_removals_reach_the_mirror(bucket, tmp_path):
    mirror = Mirror(locate(ADDRESS), tmp_path, 1 << 30)
    objects = {"m/1/model.onnx": b"1", "m/2/model.onnx": b"2", "m/model.yaml": b"probes: p.npz", "m/p.npz": b"p"}
    for key, content in objects.items():
        bucket.put(key, content)
    version = mirror.scan({}, lambda _: None)["m"].versions[2]
    assert (version.folder.parent / "p.npz").read_bytes() == b"p"
    bucket.delete(["m/2/model.onnx", "m/model.yaml"])
    model = mirror.scan({}, lambda _: None)["m"]
    assert (list(model.versions), model.config.probes) == ([1], None)
    mirror.close()


def test_a_model_keeps_its_time_of_arrival_when_its_first_version_goes(bucket, tmp_path):
    for name in ("old", "new", "old"):
        publishing.write(locate(ADDRESS), name, lambda folder: (folder / "model.onnx").write_bytes(b"x"), None)
    bucket.delete(["old/1/model.onnx", "old/1/SHA256SUMS"])
    mirror = Mirror(locate(ADDRESS), tmp_path, 1 << 30)
    models = mirror.scan({}, lambda _: None)
    assert (list(models["old"].versions), models["old"].arrived < models["new"].arrived) == ([2], True)
    mirror.close()


def test_only_plain_names_get_into_the_mirror():
    odd = ["../x/1/a", "m/1/../../../a", "/m/1/a", "m/1//a", "m/1/..\\a", "m/1/a\0", "m/.git/a", "m/1/" + "a" * 300]
    markers = ["m", "m/1", "m/1/onnx", "m/2"]
    models = layout.group(client.Object(key, 0, "") for key in [*odd, *markers, "m/1/onnx/a", "m/model.yaml"])
    found = [(name, list(each.files), {n: list(v) for n, v in each.versions.items()}) for name, each in models.items()]
    assert found == [("m", ["model.yaml"], {"1": ["onnx/a"]})]


def test_an_export_takes_the_next_number_and_a_failed_one_leaves_nothing(bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bucket.put("t5/1/SHA256SUMS", b"")  # as a killed export leaves it
    first, again = (export_checkpoint(checkpoint(), ADDRESS) for _ in range(2))
    assert (str(locate(first.folder)), again.folder, again.written) == (f"{ADDRESS}/t5/2", first.folder, False)
    before = bucket.list().collect()
    assert {each["path"] for each in before} > {f"t5/2/{path.name}" for path in exported().iterdir()}
    monkeypatch.setattr(client.Bucket, "upload", lambda *_: (_ for _ in ()).throw(client.BucketError("It is full.")))
    with pytest.raises(ExportError, match="It is full"):
        export_checkpoint(checkpoint(), ADDRESS, force=True)
    assert (bucket.list().collect(), list(tmp_path.iterdir())) == (before, [])


@pytest.mark.parametrize("address", ["ftp://host/models", "s4://models", "s3://", "s3://models/../other"])
def test_an_unknown_address_is_refused(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidRequest, match="s3://"):
        seqserve.open(address)
    with pytest.raises(ExportError, match="s3://"):
        export_checkpoint(checkpoint(), address)
    assert not list(tmp_path.iterdir())


def test_addresses_are_read_as_people_type_them():
    assert locate("S3://models//live/") == Address("s3", "models", "live")
    assert locate("gs://models") == Address("gs", "models", "")
