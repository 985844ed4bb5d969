import pytest

TEXT = ("text/plain", "hello")


def url_rule(regex):
    return [{"field": "url", "regex": regex}]


@pytest.mark.parametrize("host", ["site.test", "127.0.0.1", "0x7f.1", "[::ffff:127.0.0.1]"])
async def test_an_address_that_is_not_public_is_refused_and_only_the_audit_log_says_why(read, site, host):
    result = await read(site.url("/", host), networks=())
    assert result.error.code == "permission_denied"
    assert "127.0.0.1" not in result.error.message
    assert read.audit[-1][0] == "web.address_refused"
    assert read.audit[-1][1].endswith("127.0.0.1: it is not public")
    assert not site.requests


async def test_a_reject_can_name_an_address_inside_an_allowed_network(read, site):
    result = await read(site.url("/"), rules={"reject": [{"field": "address", "regex": r"^127\."}]})
    assert result.error.code == "permission_denied"
    assert not site.requests


async def test_a_name_is_resolved_once_and_the_request_goes_to_an_admitted_address(read, site):
    read.names["site.test"] = ["::1", "127.0.0.1"]
    site.redirect("/a", "/b")
    site.pages["/b"] = TEXT
    assert (await read(site.url("/a"))).output["content"] == "hello"
    assert read.looked_up == ["site.test"]
    assert {request.host for request in site.requests} == {f"site.test:{site.server.port}"}
    assert [action for action, _ in read.audit] == [
        "web.url_admitted",
        "web.address_refused",
        "web.address_admitted",
    ] * 2


@pytest.mark.parametrize(
    ("rules", "by_policy", "followed"),
    [
        ({"reject": url_rule("other")}, False, False),
        ({"allow": url_rule(r"http://site\.test:.*")}, True, False),
        ({"allow": url_rule(r"http://site\.test:.*")}, False, True),
        ({"allow": url_rule(r"http://(site|other)\.test:.*")}, True, True),
    ],
    ids=["rejected", "outside the allow", "approved by a person", "inside the allow"],
)
async def test_a_redirect_is_judged_before_it_is_requested(read, site, rules, by_policy, followed):
    site.redirect("/a", site.url("/b", "OTHER.test."))
    site.pages["/b"] = TEXT
    result = await read(site.url("/a"), rules=rules, by_policy=by_policy)
    if followed:
        assert result.output["final_url"] == site.url("/b", "other.test")
    else:
        assert (result.error.code, site.paths, read.looked_up) == ("permission_denied", ["/a"], ["site.test"])
        assert read.audit[-1][0] == "web.url_refused"


async def test_a_redirect_to_another_scheme_or_with_credentials_is_refused(read, site):
    for location in (site.url("/b").replace("http", "ftp"), site.url("/b", "user:pass@site.test")):
        site.redirect("/a", location)
        assert (await read(site.url("/a"))).error.code == "permission_denied"
    assert site.paths == ["/a", "/a"]
    assert "pass@" not in str(read.audit)


@pytest.mark.parametrize("path", ["//admin/é", "/admin%2Fé", "/admin;x=1/é", "/admin\\é", "/%2561dmin/%C3%A9"])
async def test_a_reject_also_stops_what_a_lenient_server_would_read_as_its_path(read, site, path):
    result = await read(site.url(path), rules={"reject": url_rule(r":\d+/admin/é")})
    assert result.error.code == "permission_denied"
    assert not site.requests


async def test_the_url_that_was_judged_is_the_one_requested(read, site):
    site.pages["/b/~c%2Fd%20%C3%A9?q=a%26b"] = TEXT
    assert (await read(site.url("/a/../%62/%7ec%2fd é?q=a%26b#top"))).output["content"] == "hello"


async def test_a_refused_candidate_is_skipped(read, site):
    link = {"Link": '</private/a.md>; rel="alternate"; type="text/markdown"'}
    site.pages["/a"] = ("text/html", "<p>page</p>", link)
    site.pages["/a.md"] = site.pages["/private/a.md"] = TEXT
    result = await read(site.url("/a"), rules={"reject": url_rule("/private/")})
    assert (result.output["method"], site.paths) == ("md_suffix", ["/a", "/a.md"])


async def test_no_cookie_is_kept_and_no_proxy_is_used(read, site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.url("", "127.0.0.1"))
    site.redirect("/a", "/b")
    site.pages["/b"] = TEXT
    await read(site.url("/a"))
    assert site.paths == ["/a", "/b"]
    assert "Cookie" not in site.requests[1].headers
    assert site.requests[1].headers["User-Agent"].startswith("axlr/")
