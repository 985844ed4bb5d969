import json
import os
import resource
import signal
import socket
import subprocess
import sys

import pytest

from axlr import __version__
from tests.support.deployment import AXLR_SERVE


def serve(*arguments, **environment):
    command = [AXLR_SERVE, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=60)


def test_version_is_printed():
    assert serve("--version").stdout == f"axlr-serve {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "hint"), [([], "--dev"), (["--config=a.json", "--workspace=."], "--workspace needs --dev")]
)
def test_a_wrong_command_line_says_what_to_do(arguments, hint):
    result = serve(*arguments, AXLR_CONFIG="")
    assert result.returncode == 2
    assert hint in result.stderr.splitlines()[-1]


def test_check_accepts_the_file_in_axlr_config_and_changes_nothing(deploy):
    deployment = deploy(start=False)
    result = serve("--check", AXLR_CONFIG=str(deployment.config_file))
    assert (result.returncode, result.stderr) == (0, "")
    assert not deployment.state_dir.exists()


def test_a_wrong_configuration_gives_one_line_for_each_fault(deploy):
    deployment = deploy(start=False, wrkspace="/", time_zone="{env:SECRET}")
    result = serve("--config", deployment.config_file, SECRET="sk-misplaced")
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        "axlr-serve: wrkspace: is an unknown key; did you mean workspace?",
        'axlr-serve: time_zone: "[redacted]" is not an IANA zone, such as Europe/Madrid',
    ]


def test_a_taken_port_is_one_line_that_names_it(deploy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = serve("--config", deploy(start=False, api_listen=address).config_file)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert address in line
    assert "in use" in line


def test_a_second_server_on_one_state_directory_is_refused(server):
    result = serve("--config", server.config_file)
    assert result.returncode == 1
    assert result.stderr == f'axlr-serve: state_dir: "{server.state_dir}" is in use by another server\n'


@pytest.mark.sqlite
def test_a_damaged_store_is_one_line_and_is_left_alone(deploy):
    deployment = deploy()
    assert deployment.stop() == 0
    database = max(deployment.state_dir.iterdir(), key=lambda file: file.stat().st_size)
    database.write_bytes(b"not a database" * 100)
    result = serve("--config", deployment.config_file)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert "not a database" in line
    assert database.read_bytes() == b"not a database" * 100


def test_probe_succeeds_only_on_204_and_sigint_stops_cleanly(deploy, tmp_path):
    deployment = deploy(start=False, providers=None)
    deployment.command = ["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh", AXLR_SERVE]
    deployment.start()
    soft, hard = resource.prlimit(deployment.process.pid, resource.RLIMIT_NOFILE)
    assert soft == min(hard, 1 << 20)

    config = tmp_path / "probe.yaml"
    config.write_text(f"probe_listen: {deployment.probe_address}\ndatabase_url: '{{env:ONLY_THE_SERVER_HAS_IT}}'\n")
    assert serve("--probe=livez", "--config", config).returncode == 0
    unready = serve("--probe=readyz", "--config", config)
    assert (unready.returncode, unready.stderr) == (1, f"axlr-serve: {deployment.probe_address}/readyz answered 503\n")

    assert deployment.stop(signal.SIGINT) == 0
    assert len(deployment.log()) == len(deployment.log_text().splitlines())


def test_probe_fails_when_nothing_listens(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        (tmp_path / "a.json").write_text(json.dumps({"probe_listen": f"127.0.0.1:{reserved.getsockname()[1]}"}))
        result = serve("--probe=livez", "--config", tmp_path / "a.json")
    assert result.returncode == 1
    assert "did not answer: Connection refused" in result.stderr


def test_every_log_line_is_json_without_secrets_or_raw_escapes():
    program = r"""
import logging, threading
from axlr.cli.logs import configure_logging
configure_logging("debug", lambda text: text.replace("sk-" + "key", "***"))
secret = "sk-" + "key"
logging.getLogger("library").debug("a request body")
extra = {"request_id": "r1", "nested": {"list": [secret, 1]}, "error": OSError(secret), "level": "forged"}
logging.getLogger("axlr.part").debug("%s\n\x1b[2J\x9b\ud800", secret, extra=extra)
thread = threading.Thread(target=int, args=[secret])
thread.start()
thread.join()
raise ValueError(secret)
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "sk-key" not in output
    assert all(line.isprintable() for line in output.splitlines())
    first, *uncaught = map(json.loads, output.splitlines())
    assert first.pop("time").endswith("Z")
    assert first == {
        "level": "debug",
        "logger": "axlr.part",
        "message": "***\n\x1b[2J\x9b\ud800",
        "request_id": "r1",
        "nested": {"list": ["***", 1]},
        "error": "***",
    }
    assert ["***" in record["traceback"] for record in uncaught] == [True, True]
