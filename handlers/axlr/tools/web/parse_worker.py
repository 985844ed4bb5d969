"""Parses one HTML page: `parse_worker.py links|text URL`, with the page on stdin and JSON on stdout.

It runs as a script and imports nothing of ours. A hostile page can cost it any time or memory, up to its limits.
"""

import json
import os
import resource
import sys
from contextlib import suppress

_LIMITS = {resource.RLIMIT_AS: 1024 * 1024 * 1024, resource.RLIMIT_CPU: 30, resource.RLIMIT_CORE: 0}
_MAX_LINKS = 200


def links(html: str) -> list[list[str]]:
    from lxml import etree

    tree = etree.HTML(html.encode(), etree.HTMLParser(encoding="utf-8"))
    if tree is None:
        return []
    found = tree.findall(".//link[@rel][@type][@href]")[:_MAX_LINKS]
    return [[link.get(name, "") for name in ("rel", "type", "href")] for link in found]


def main_text(html: str, url: str) -> str:
    import trafilatura

    return trafilatura.extract(html, url=url, output_format="markdown", include_links=True) or ""


def main() -> None:
    os.nice(10)
    for kind, limit in _LIMITS.items():
        # A lower limit may be in force already.
        with suppress(ValueError, OSError):
            resource.setrlimit(kind, (limit, limit))
    job, url = sys.argv[1:]
    html = sys.stdin.buffer.read().decode()
    json.dump(links(html) if job == "links" else main_text(html, url), sys.stdout)


if __name__ == "__main__":
    main()
