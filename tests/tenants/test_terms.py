"""The tenants file, quotas and origins, with no server."""

import asyncio
import hashlib
from pathlib import Path

import pytest

from seqserve.admission import tenants_file
from seqserve.admission.quotas import Buckets
from seqserve.admission.tenants import Tenants
from seqserve.api.http.origins import Origins
from seqserve.contracts.context import RequestContext
from seqserve.contracts.settings import Settings
from seqserve.errors import Forbidden, InvalidRequest, QuotaExceeded, Unauthenticated


def tenants_of(text, encoding="utf-8", **settings):
    return Tenants(Settings(tenants="t.yaml", **settings), tenants_file.parse(text.encode(encoding), Path("t.yaml")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys_stay_as_they_were_typed_and_a_hashed_one_is_its_key(encoding):
    hashed = hashlib.sha256(b"long").hexdigest().upper()
    text = (
        f"shop: &terms\r\n  keys: [0123, 1e5, no, 2024-01-01, sha256:{hashed}]\r\n  weight: 3\r\n  priority: Batch\r\n"
    )
    tenants = tenants_of(text + "docs: {<<: *terms, keys: one, admin: yes}", encoding)
    for key in ("0123", "1e5", "no", "2024-01-01", "long"):
        assert tenants.authenticate("api", key, "x") == RequestContext("shop", "x", "batch", None, 3)
    assert tenants.authenticate("admin", "one", "x") == tenants.context("docs", "x")
    for key in ("83", f"sha256:{hashed}", None):
        with pytest.raises(Unauthenticated):
            tenants.authenticate("api", key, "x")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "names no tenant"),
        ("- SECRET", "names no tenant"),
        ("SECRET: shop", "must be a mapping"),
        ("a: {keys: [x]}\nb: {keys: [SECRET}", "line 2, it is not valid YAML"),
        ("a: {keys: x, SECRET}", "a setting is unknown"),
        ("a: {keys: [SECRET], request_per_minute: 5}", "use `requests_per_minute`"),
        ("a: {keys: [SECRET], weight: 0}", "`weight` is invalid"),
        ("a: {keys: [x], priority: SECRET}", "`priority` is invalid"),
        ("a: {weight: 2}", "`keys` is invalid"),
        ("a: {keys: [{SECRET: x}]}", "`keys` is invalid"),
        ("a: {keys: [sha256:SECRET]}", "64 hexadecimal"),
        ("a: {keys: ['']}", "empty"),
        ("a:\n  keys: [SECRET]\n  models:", "`models` is empty"),
        ("a: {keys: [SECRET]}\nb: {keys: [SECRET]}", "line 2, a key also belongs to 'a'"),
        ("a: {keys: [x]}\na: {keys: [SECRET]}", "line 2, a tenant is named a second time"),
        ("a: {keys: [x], keys: [SECRET]}", "given a second time"),
        ("SECRET: {keys: [SECRET]}", "is also its key"),
        ("default: {keys: [SECRET]}", "the server's own"),
        ('"a\\"} 1": {keys: [SECRET]}', "only letters"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause_and_without_a_key(text, words):
    with pytest.raises(InvalidRequest) as refusal:
        tenants_of(text)
    assert (words in str(refusal.value), "SECRET" in str(refusal.value)) == (True, False), refusal.value


def test_the_file_groups_keys_of_the_environment_and_a_removed_tenant_gets_no_context():
    tenants = tenants_of("team: {keys: [a, b]}", api_keys=["a", "b", "c"])
    first, second, third = (tenants.authenticate("api", key, "").tenant for key in "abc")
    assert (first, second, third[:4]) == ("team", "team", "key-")
    assert tenants.context("team", priority="batch").is_batch
    tenants.update([])
    with pytest.raises(Forbidden, match="no longer"):
        tenants.context("team")


def test_a_quota_holds_a_minutes_worth_and_retry_after_is_long_enough():
    now = [0.0]
    tenants = tenants_of("a: {keys: [x], requests_per_minute: 6}\nb: {keys: [y], tokens_per_minute: 600}")
    quotas = Buckets(tenants, lambda: now[0])

    def wait(tenant):
        try:
            asyncio.run(quotas.take(tenant))
        except QuotaExceeded as error:
            return error.retry_after
        return 0

    assert [wait("a") for _ in range(8)] == [0] * 6 + [10, 10]
    now[0] += 10
    assert [wait("a"), wait("a"), wait("b")] == [0, 10, 0]
    quotas.charge("b", 899)
    assert wait("b") == 30
    now[0] += 30
    assert wait("b") == 0
    now[0] += 3600
    assert [wait("a") for _ in range(7)] == [0] * 6 + [10]


CROSS = {"origin": "https://other.example", "sec-fetch-site": "cross-site"}


@pytest.mark.parametrize(
    ("headers", "settings", "passes"),
    [
        ({}, {}, True),
        (CROSS, {}, False),
        (CROSS, {"api_keys": ["k"]}, False),
        (CROSS, {"cors_origins": ["https://other.example/"]}, True),
        (CROSS, {"cors_origins": ["*"]}, True),
        ({"sec-fetch-site": "cross-site"}, {}, False),
        ({"origin": "http://localhost:3000", "sec-fetch-site": "same-site"}, {}, False),
        ({"origin": "http://localhost:3000"}, {}, False),
        ({"origin": "null"}, {}, False),
        ({"origin": "http://localhost:8000"}, {}, True),
        ({"origin": "https://mt.example", "sec-fetch-site": "same-origin"}, {}, True),
        ({"origin": "http://mt.example", "x-forwarded-host": "mt.example"}, {}, True),
        ({"origin": "http://mt.example", "host": "mt.example"}, {"host": "0.0.0.0"}, True),
        ({"origin": "http://mt.example", "host": "mt.example", "sec-fetch-site": "same-origin"}, {}, False),
        ({"host": "localhost.example"}, {}, False),
        ({"host": "127.0.0.1.example:8000"}, {}, False),
        ({"host": "MT.example:8000"}, {"allowed_hosts": ["mt.example"]}, True),
        ({"host": "mt.example"}, {"api_keys": ["k"]}, True),
        ({"host": "[::1]:8000"}, {}, True),
        ({"host": ""}, {}, True),
    ],
)
def test_only_the_servers_own_pages_and_the_listed_origins_may_post(headers, settings, passes):
    try:
        Origins(Settings(**settings)).check({"host": "localhost:8000"} | headers, "POST", False, False)
    except Forbidden:
        assert not passes
    else:
        assert passes


def test_a_link_from_another_site_opens_a_page_and_runs_no_model():
    check, link = Origins(Settings()).check, {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"}
    check(link, "GET", True, False)
    check(link, "GET", False, False)
    with pytest.raises(Forbidden, match="--cors-origins"):
        check(link, "GET", False, True)
