import asyncio
import gzip
import tracemalloc
import zlib

import psutil
import pytest
from aiohttp import web

from axlr.tools.web.limits import Limits

PARAGRAPH = "A café by the harbour serves fish soup to the crews that come in before dawn. " * 6
ARTICLE = f"""<!doctype html><html><head><title>Soup</title></head><body>
<nav><a href="/login">Sign in to the club</a></nav>
<article><h1>Fish soup</h1><p>{PARAGRAPH}</p><p>Try the <a href="/recipe">recipe</a> at home.</p></article>
<script>track()</script></body></html>"""
SHELL = '<!doctype html><html><body><div id="app"></div><script src="app.js"></script></body></html>'
MARKDOWN = ("text/markdown", "# Soup")


def parsers():
    children = psutil.Process().children()
    return [child for child in children if child.status() != "zombie" and "parse_worker" in " ".join(child.cmdline())]


async def test_markdown_is_asked_for_first_and_taken_as_it_is(read, site):
    site.pages["/a"] = MARKDOWN
    assert (await read(site.url("/a"))).output == {
        "content": "# Soup",
        "final_url": site.url("/a"),
        "method": "negotiated",
        "next_offset": None,
        "truncated": False,
    }
    [request] = site.requests
    assert request.headers["Accept"].startswith("text/markdown")


@pytest.mark.parametrize(
    "page",
    [
        (
            "text/html",
            ARTICLE,
            {"Link": '</feed>; rel=alternate; type=text/xml, <b>; rel=alternate; type="text/markdown"'},
        ),
        ("text/html", ARTICLE.replace("<title>", '<LINK REL="Alternate" TYPE="text/Markdown" HREF="b"><title>')),
    ],
    ids=["Link header", "link element"],
)
async def test_an_announced_alternate_comes_before_the_suffix(read, site, page):
    site.pages |= {"/docs/a": page, "/docs/b": MARKDOWN, "/docs/a.md": MARKDOWN}
    output = (await read(site.url("/docs/a"))).output
    assert (output["method"], output["final_url"]) == ("alternate", site.url("/docs/b"))


@pytest.mark.parametrize(("path", "suffixed"), [("/a?v=2", "/a.md?v=2"), ("/docs/", "/docs/index.html.md")])
async def test_the_suffix_comes_before_extraction(read, site, path, suffixed):
    site.pages |= {path: ("text/html", ARTICLE), suffixed: MARKDOWN}
    output = (await read(site.url(path))).output
    assert (output["method"], output["content"]) == ("md_suffix", "# Soup")


async def test_the_main_text_is_extracted_when_the_suffix_only_gives_html(read, site):
    site.pages |= {"/a": ("text/html", ARTICLE), "/a.md": ("text/plain", SHELL), "/llms.txt": MARKDOWN}
    output = (await read(site.url("/a"))).output
    assert output["method"] == "extracted"
    assert output["content"].startswith("# Fish soup\n\nA café")
    assert f"[recipe]({site.url('/recipe')})" in output["content"]
    assert "Sign in" not in output["content"]
    assert "track()" not in output["content"]


async def test_a_page_without_text_gives_the_nearest_llms_txt_or_says_so(read, site):
    site.pages["/a/b/c"] = ("text/html", SHELL)
    assert (await read(site.url("/a/b/c"))).error.code == "no_content"
    assert site.paths[2:] == ["/a/b/llms.txt", "/a/llms.txt", "/llms.txt"]
    site.pages |= {"/a/llms.txt": MARKDOWN, "/llms.txt": MARKDOWN}
    output = (await read(site.url("/a/b/c"))).output
    assert (output["method"], output["final_url"]) == ("llms_txt", site.url("/a/llms.txt"))


@pytest.mark.parametrize(
    "page",
    [
        ("text/plain", "café"),
        ("TEXT/Plain; Charset=ISO-8859-1", "café".encode("latin-1")),
        ("text/plain", "café".encode("utf-8-sig")),
        ("text/plain", "café".encode("utf-16")),
        ("text/plain; charset=nonsense", "café"),
        pytest.param(("text/plain;" + "(" * 20_000, "café"), id="odd parameters"),
        ("application/json", gzip.compress("café".encode()), {"Content-Encoding": "gzip"}),
    ],
)
async def test_text_is_decoded_as_it_was_sent(read, site, page):
    site.pages["/a"] = page
    assert (await read(site.url("/a"))).output["content"] == "café"


async def test_the_parts_of_a_long_page_join_to_the_whole(read, site):
    site.pages["/a"] = ("text/plain", text := "é😀abc" * 5)
    parts, offset = [], 0
    while offset is not None:
        output = (await read(site.url("/a"), offset=offset, limits={"page_characters": 10})).output
        parts.append((output["content"], output["truncated"]))
        offset = output["next_offset"]
    assert parts == [(text[:10], True), (text[10:20], True), (text[20:], False)]
    assert (await read(site.url("/a"), offset=2**64 - 1)).output["content"] == ""


async def broken(request):
    return web.Response(status=503)


async def hang_up(request):
    request.transport.close()
    return web.Response()


async def endless(request):
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    await response.prepare(request)
    while True:
        await response.write(b"x" * 65536)


async def silent(request):
    await asyncio.Event().wait()


async def stalled(request):
    await web.StreamResponse(headers={"Content-Type": "text/plain"}).prepare(request)
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("page", "code"),
    [
        (None, "not_found"),
        (broken, "http_error"),
        (hang_up, "fetch_failed"),
        (endless, "too_large"),
        (("image/png", b"\x89PNG"), "not_text"),
        (("application/octet-stream", b"\x7fELF\0\0"), "not_text"),
        (("text/plain", b"not gzip", {"Content-Encoding": "gzip"}), "fetch_failed"),
    ],
)
async def test_a_page_that_cannot_be_read_is_asked_for_once_and_has_a_stable_code(read, site, page, code):
    site.pages["/a"] = page
    assert (await read(site.url("/a"))).error.code == code
    assert site.paths == ["/a"]


async def test_a_name_that_does_not_resolve_is_named(read, site):
    error = (await read(site.url("/", "nowhere.test"))).error
    assert (error.code, error.message) == ("fetch_failed", "the name nowhere.test does not resolve")


@pytest.mark.parametrize(("page", "limit"), [(silent, "header_seconds"), (stalled, "total_seconds")])
async def test_a_site_that_keeps_us_waiting_times_out(read, site, page, limit):
    site.pages["/a"] = page
    assert (await read(site.url("/a"), limits={limit: 0.1})).error.code == "timeout"


async def test_a_redirect_loop_ends_after_twenty(read, site):
    site.redirect("/a", "/a")
    assert (await read(site.url("/a"))).error.code == "too_many_redirects"
    assert len(site.requests) == 21


async def test_a_compressed_page_is_stopped_at_the_limit_without_being_inflated(read, site):
    packer = zlib.compressobj(wbits=31)
    megabyte = b"x" * 2**20
    start, block = (packer.compress(megabyte) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    site.pages["/a"] = ("text/plain", start + block * 500, {"Content-Encoding": "gzip"})
    site.pages["/fits"] = ("text/plain", gzip.compress(b"x" * Limits().body_bytes), {"Content-Encoding": "gzip"})
    assert (await read(site.url("/fits"))).output["truncated"]
    tracemalloc.start()
    try:
        assert (await read(site.url("/a"))).error.code == "too_large"
        assert tracemalloc.get_traced_memory()[1] < 4 * Limits().body_bytes
    finally:
        tracemalloc.stop()


async def test_a_parser_is_killed_at_its_deadline_or_when_the_call_is_cancelled(read, site):
    site.pages |= {"/a": ("text/html", "<div><p>words <b>and</b> more</p></div>" * 100_000), "/b": MARKDOWN}
    assert (await read(site.url("/a"), limits={"parse_seconds": 0.05})).error.code == "timeout"
    assert not parsers()

    slow = asyncio.create_task(read(site.url("/a")))
    while not parsers():
        assert not slow.done()
        await asyncio.sleep(0.01)
    assert (await read(site.url("/b"))).output["content"] == "# Soup"
    slow.cancel()
    with pytest.raises(asyncio.CancelledError):
        await slow
    assert not parsers()
