"""The detector's cached tables answer as the library's own do."""

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from seqserve.text import detector_cache

TEXTS = ["The house is wonderful.", "Das Haus ist wunderbar.", "Дом прекрасен.", "这房子很棒。", ""]


def test_a_cache_that_is_new_used_damaged_or_unwritable_gives_the_librarys_answers(tmp_path, monkeypatch):
    own, unpacked = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True), []
    monkeypatch.setattr(detector_cache, "_unpack", lambda: unpacked.append(1) or own)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def unpackings():
        loaded = detector_cache.load()
        assert [loaded.rank(text) for text in TEXTS] == [own.rank(text) for text in TEXTS]
        return len(unpacked)

    assert [unpackings(), unpackings()] == [1, 1]
    [table] = tmp_path.rglob("nb_ptc.npy")
    table.write_bytes(table.read_bytes()[:1000])
    assert [unpackings(), unpackings()] == [2, 2]
    monkeypatch.setenv("XDG_CACHE_HOME", str(table))  # no folder can be made there
    assert unpackings() == 3
