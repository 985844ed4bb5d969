import subprocess
import sys

import pytest

from axlr.config import ConfigError, load_config, parse_config

SAME = {
    "a.json": '"runs": {"max_steps": 7}, "tools": {"sandbox": "off"}, "time_zone": "Europe/Madrid"',
    "a.jsonc": '/* c */ "runs": {"max_steps": 7,}, // c\n"tools": {"sandbox": "off"}, "time_zone": "Europe/Madrid",',
    "a.yaml": "runs:\n  max_steps: 7  # c\ntools: {sandbox: off}\ntime_zone: Europe/Madrid\n",
    "a.yml": "<<:\n  runs: {max_steps: 1}\n  time_zone: Europe/Madrid\nruns: {max_steps: 7}\ntools: {sandbox: off}\n",
    "a.toml": 'time_zone = "Europe/Madrid"\n[runs]\nmax_steps = 7\n[tools]\nsandbox = "off"\n',
}


def refusal(path):
    with pytest.raises(ConfigError) as caught:
        load_config(path)
    return str(caught.value)


@pytest.mark.parametrize("name", SAME)
def test_every_format_gives_the_same_configuration_however_windows_saved_it(name, write_file, document):
    settings = {"runs": {"max_steps": 7}, "tools": {"sandbox": "off"}, "time_zone": "Europe/Madrid"}
    expected = parse_config(document | settings).model_dump()
    assert load_config(write_file(name, SAME[name])).model_dump() == expected

    path = write_file(name.upper(), SAME[name])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_config(path).model_dump() == expected


@pytest.mark.parametrize(
    ("name", "rest", "expected"),
    [
        ("a.json", '"providers": [{"key": "sk-first", "key": "sk-second"}]', "providers[0].key: is a duplicate"),
        ("a.jsonc", '"providers": [{"key": "sk-first", "key": "sk-second"}]', "providers[0].key: is a duplicate"),
        ("a.yaml", "providers: [{key: sk-first, key: sk-second}]", "providers[0].key: is a duplicate"),
        ("a.yaml", "runs: {<<: {max_steps: 1}, max_steps: 2, max_steps: 3}", "runs.max_steps: is a duplicate"),
        ("a.toml", '[[providers]]\nkey = "sk-first"\nkey = "sk-second"\n', "line 13: key is a duplicate"),
        ("a.toml", "[runs]\n[runs]\n", "('runs',) twice"),
        ("a.json", '"a": "sk-first", "b"', "line 13, column 1: not valid JSON"),
        ("a.json", '// sk-first\n"a": 1', "may have no comment"),
        ("a.jsonc", '"a": sk-first', "line 12"),
        ("a.yaml", "a: *sk-first", "line 11"),
        ("a.yaml", "a: !!int sk-first", "not valid YAML"),
        ("a.yaml", "a: !!python/name:os.getcwd", "not valid YAML"),
        ("a.yaml", "a: b: sk-first", "line 11"),
        ("a.yaml", "---\na: 1", "not valid YAML"),
        ("a.toml", "a = sk-first", "not valid TOML"),
        ("a.yaml", "time_zone: 2024-01-01", "time_zone: is a date"),
        ("a.yaml", "tools: {exec_env: {1: a}}", "tools.exec_env: has a key that is not text"),
        ("a.yaml", "providers:", "providers: must be a list"),
        ("a.json", '"runs": {"timeout_seconds": NaN}', "runs.timeout_seconds: must be a finite number"),
        ("a.json", '"time_zone": "\\ud800"', "time_zone: holds a NUL or a character"),
        ("a.json", '"\\u001b[2J\\n": 1', '["\\u001b[2J\\n"]: is an unknown key'),
        ("a.yaml", "a: &a [*a]", "an alias contains itself"),
        ("a.ini", "", "the extension must be one of"),
        pytest.param("a.json", '"a": ' + "[" * 5000 + "]" * 5000, "nested too deeply", id="deep"),
        pytest.param("a.yaml", "#" * 65536, "larger than 64 KiB", id="large"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause_and_none_of_its_values(name, rest, expected, write_file):
    message = refusal(write_file(name, rest))
    assert expected in message
    assert "sk-first" not in message
    assert "sk-second" not in message


def test_aliases_that_expand_without_bound_are_refused(write_file):
    levels = [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 10)}]" for level in range(1, 12)]
    assert "aliases expand" in refusal(write_file("a.yaml", "\n".join(["a0: &a0 x", *levels])))


@pytest.mark.parametrize(
    ("content", "expected"),
    [(b"", "is empty"), (b"[]", "top level: must be a mapping"), ("{}".encode("utf-16"), "save it as UTF-8")],
)
def test_a_file_that_is_no_configuration_is_refused(content, expected, tmp_path):
    (tmp_path / "a.json").write_bytes(content)
    assert expected in refusal(tmp_path / "a.json")


def test_a_missing_file_is_named(tmp_path):
    assert refusal(tmp_path / "a.json") == f"{tmp_path}/a.json: cannot be read: No such file or directory"


def test_the_modules_that_short_commands_use_import_no_heavy_library():
    code = "import sys, axlr.cli.serve, axlr.config.dev_home, axlr.config.settings; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "jsonschema_rs", "cryptography", "ruamel.yaml", "asyncio"} & set(loaded)
