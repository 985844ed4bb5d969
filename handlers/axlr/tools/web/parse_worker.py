"""Parses one HTML page: `parse_worker.py links|text URL`, with the page on stdin and JSON on stdout.

It imports next to nothing of ours. A hostile page can cost it any time or memory, up to its limits.
"""

import json
import sys

from axlr.system import limits

_MEMORY_BYTES, _CPU_SECONDS = 2**30, 30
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
    limits.lower_priority()
    limits.limit_memory(_MEMORY_BYTES)
    limits.end_after_cpu(_CPU_SECONDS)
    job, url = sys.argv[1:]
    html = sys.stdin.buffer.read().decode()
    json.dump(links(html) if job == "links" else main_text(html, url), sys.stdout)


if __name__ == "__main__":
    main()
