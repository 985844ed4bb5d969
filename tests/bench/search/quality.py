"""Recall at 5 of the workspace index, over a part of the standard library, with all-MiniLM-L6-v2.

A query is answered if one of its first five passages overlaps a definition that is labelled for it.
"""

import argparse
import ast
import asyncio
import platform
import shutil
import sysconfig
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from axlr.config import load_config
from axlr.providers.catalogue import Catalogue
from axlr.recall import runs
from axlr.recall.engine import Engine
from axlr.recall.index.view import view
from axlr.tools.recall import readable_files
from tests.support.deployment import Deployment

TOP = 5
PACKAGES = ("asyncio", "concurrent", "http", "json", "logging", "urllib")
MODULES = """argparse base64 calendar configparser contextlib csv difflib functools gzip heapq ipaddress pathlib queue
random shlex shutil smtplib statistics subprocess tempfile textwrap threading uuid zipfile"""
MINILM = {
    "providers": [{"id": "demo", "type": "demo"}, {"id": "local", "type": "local-embeddings"}],
    "embedding_models": [
        {"id": "minilm", "provider": "local", "provider_model_id": "Xenova/all-MiniLM-L6-v2", "dimensions": 384}
    ],
    "search": {"embedding_model": "minilm", "workspace": {}},
}


def set_up(home):
    """The configuration, over a copy of the files. An index that is already in `home` is only updated."""
    if not (home / "axlr.json").exists():
        deployment = Deployment(home, database_url=None, **MINILM)
        deployment.state_dir.mkdir(mode=0o700)
        library = Path(sysconfig.get_path("stdlib"))
        for name in PACKAGES:
            shutil.copytree(library / name, deployment.workspace / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in MODULES.split():
            shutil.copy(library / f"{name}.py", deployment.workspace)
    return load_config(home / "axlr.json")


def read_queries(workspace, name):
    lines = Path(__file__).with_name(f"{name}.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in lines if not line.startswith("#")]
    return [(name, kind, text, [locate(workspace, label) for label in labels]) for kind, text, *labels in rows]


def locate(workspace, label):
    path, _, name = label.partition(":")
    node = ast.parse(Path(workspace, path).read_text())
    for part in name.split("."):
        found = [child for child in ast.walk(node) if child is not node and getattr(child, "name", None) == part]
        definitions = [child for child in found if hasattr(child, "body")]
        assert definitions, f"{label} is not in this Python's library: the labels are for 3.11"
        node = definitions[0]
    return path, node.lineno, node.end_lineno


def passages(sql, engine, text, embedded):
    """The first passages of each kind of search, as path, first line and last line."""
    visible = view(sql, engine.workspace.scope)
    return {
        "lexical": [hit[:3] for hit in engine.workspace.search(sql, text, None, TOP)],
        "vector": [(one.document, one.first, one.last) for one in visible.chunks(visible.nearest(*embedded, TOP))],
        "hybrid": [hit[:3] for hit in engine.workspace.search(sql, text, embedded, TOP)],
    }


async def build(engine):
    await engine.check_models()
    await engine.workspace.request("update")
    serving = asyncio.create_task(engine.workspace.serve())
    while (await engine.index.read(runs.load, engine.workspace.scope)).running:
        await asyncio.sleep(0.5)
    serving.cancel()
    with suppress(asyncio.CancelledError):
        await serving
    status = await engine.index.read(engine.workspace.status)
    assert not status["last_run"].error, status["last_run"].error
    return status


async def measure(config, tuning_only):
    engine = Engine(config, None, Catalogue(config), readable_files(config))
    names, answered = ["tuning"] if tuning_only else ["held_out", "tuning"], defaultdict(list)
    queries = [query for name in names for query in read_queries(config.workspace, name)]
    status = await build(engine)
    for name, kind, text, labels in queries:
        found = await engine.index.read(passages, engine, text, await engine.vectors.query(text, 60))
        row = {
            method: any(
                a == b and first <= end and start <= last for a, first, last in hits for b, start, end in labels
            )
            for method, hits in found.items()
        }
        for group in (name, f"{name}: {kind}"):
            answered[group].append(row)
    await engine.close()

    print(f"Python {platform.python_version()}: {status['files']} files, {status['chunks']} passages\n")
    print("| Queries | Count | Lexical | Vector | Hybrid |\n|---|---|---|---|---|")
    for group, rows in answered.items():
        shares = [f"{sum(row[method] for row in rows) / len(rows):.2f}" for method in rows[0]]
        print(f"| {group} | {len(rows)} | {' | '.join(shares)} |")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.search.quality", description=__doc__)
    parser.add_argument("--home", type=Path, help="keep the index here, so that the next run embeds nothing")
    parser.add_argument("--tuning-only", action="store_true", help="leave out the held-out queries")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(set_up((options.home or Path(scratch)).resolve()), options.tuning_only))


if __name__ == "__main__":
    main()
