import socket

import pytest

from axlr.auth import pki
from axlr.client import ClientError, UnreachableError, find_connection
from axlr.client.connection import Connection, Profiles
from axlr.config.dev_home import dev_home


@pytest.fixture(params=["blocking", "async", "axlrctl"])
def kind(request):
    """The client of `axlrctl` too, since it has a transport of its own."""
    return request.param


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("URL", "CA_FILE", "CERT_FILE", "KEY_FILE", "PROFILE"):
        monkeypatch.delenv(f"AXLR_{name}", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def dev():
    home = dev_home()
    home.identities_dir.mkdir(parents=True)
    for file in (home.cert_file, home.identities_dir / "helper.crt"):
        file.touch()
    return home


def fault(connect, *arguments, **options):
    with pytest.raises(ClientError) as raised:
        connect(*arguments, **options).get_info()
    assert "\n" not in str(raised.value)
    return str(raised.value)


def saved(pair, folder):
    files = {"cert_file": folder / "pair.crt", "key_file": folder / "pair.key"}
    pair.save(*files.values())
    return files


def test_a_stopped_server_is_reported_at_once(connect, server):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        client = connect(server, url=f"127.0.0.1:{unheard.getsockname()[1]}", retry_seconds=3600)
        with pytest.raises(UnreachableError, match=r"connection refused\); start axlr-serve") as raised:
            client.create_session("demo")
    assert raised.value.idempotency_key is None


def test_a_wrong_ca_is_named(connect, server, tmp_path):
    other = saved(pki.create_authority(), tmp_path)["cert_file"]
    assert f"not signed by the CA in {other}; give the server's own" in fault(connect, server, ca_file=other)


def test_an_unlisted_certificate_is_told_how_to_get_listed(connect, server):
    assert "not in the principals file; ask the operator" in fault(connect, server, "unlisted")


def test_an_expired_certificate_is_told_its_date(connect, server, tmp_path):
    authority = pki.load_key_pair(server.tls / "ca.crt", server.tls / "ca.key")
    expired = pki.issue_client(authority, "late", days=-0.02)
    expected = f"expired on {expired.certificate.not_valid_after_utc:%Y-%m-%d}; get a new one"
    assert expected in fault(connect, server, **saved(expired, tmp_path))


def test_a_certificate_from_another_ca_is_told_so(connect, server, tmp_path):
    stranger = saved(pki.issue_client(pki.create_authority(), "stranger"), tmp_path)
    assert "does not trust the CA that signed" in fault(connect, server, **stranger, retry_seconds=3600)


def test_the_probe_port_is_told_from_the_api(connect, server):
    assert "give the address of the server's api_listen" in fault(connect, server, url=server.probe_address)


def test_files_that_are_missing_or_do_not_match_are_named(connect, server):
    assert "absent.key cannot be read" in fault(connect, server, key_file=server.tls / "absent.key")
    assert "not a PEM certificate and its" in fault(connect, server, key_file=server.tls / "client.key")
    assert "principals.json is not a PEM file" in fault(connect, server, ca_file=server.tls / "principals.json")


def test_a_byte_order_mark_and_crlf_change_nothing(connect, server, tmp_path):
    files = {}
    for name, file in zip(("ca_file", "cert_file", "key_file"), server.identity(), strict=True):
        files[name] = tmp_path / file.name
        files[name].write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert connect(server, **files).get_info().principal_id == "admin"


def test_with_nothing_set_up_the_first_step_is_named():
    with pytest.raises(ClientError, match="axlr-serve --dev"):
        find_connection()


def test_the_dev_identities_are_found_by_themselves(dev):
    assert find_connection() == Connection(dev.url(), str(dev.ca_file), str(dev.cert_file), str(dev.key_file))
    assert find_connection(profile="helper").key_file == str(dev.identities_dir / "helper.key")
    with pytest.raises(ClientError, match="choose from helper, dev"):
        find_connection(profile="")


def test_arguments_beat_the_environment_which_beats_the_default_profile(dev, monkeypatch):
    Profiles("prod", {"prod": Connection("https://prod:1", "/ca", "/cert", "/key")}).save()
    assert find_connection().url == "https://prod:1"
    monkeypatch.setenv("AXLR_URL", "https://variable:1/")
    assert find_connection() == Connection("https://variable:1", "/ca", "/cert", "/key")
    assert find_connection("given:1", cert_file="/mine") == Connection("https://given:1", None, "/mine", None)


def test_a_named_profile_never_takes_another_identity_from_the_environment(dev, monkeypatch):
    monkeypatch.setenv("AXLR_CERT_FILE", str(dev.cert_file))
    assert find_connection(profile="helper").cert_file.endswith("helper.crt")


@pytest.mark.parametrize("url", ["http://127.0.0.1:8443", "https://", "https://host:port", "https://a\nb"])
def test_an_address_that_is_not_https_is_refused(dev, url):
    with pytest.raises(ClientError, match="https://HOST:PORT"):
        find_connection(url)


def test_a_broken_profiles_file_is_named():
    Profiles().save()
    Profiles.file().write_text('{"saved": {"x": {"url": 1}}}')
    with pytest.raises(ClientError, match=r"connections\.json: .*url"):
        find_connection()
