"""Who may use the state directory, keys and backups. Under Wine, only what is asked of the API can be seen."""

import stat
import subprocess
from pathlib import Path
from types import SimpleNamespace

import ntsecuritycon
import pytest
import win32api
import win32file
import win32security as security

from axlr.auth.issuing import init_authority
from axlr.config import ConfigError
from axlr.config.files import staged, write_atomically
from axlr.config.state_dir import claim_state_dir
from tests.windows.support import make_junction, not_under_wine

DACL, EVERYONE = security.DACL_SECURITY_INFORMATION, "S-1-1-0"
TO_CONTENTS = security.OBJECT_INHERIT_ACE | security.CONTAINER_INHERIT_ACE


def private(flags):
    token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
    me = security.ConvertSidToStringSid(security.GetTokenInformation(token, security.TokenUser)[0])
    allowed = security.ACCESS_ALLOWED_ACE_TYPE, flags
    return {(allowed, ntsecuritycon.FILE_ALL_ACCESS, account) for account in (me, "S-1-5-18", "S-1-5-32-544")}


def entries(acl):
    aces = map(acl.GetAce, range(acl.GetAceCount()))
    return {(kind, rights, security.ConvertSidToStringSid(account)) for kind, rights, account in aces}


def protected_entries(descriptor):
    assert descriptor.GetSecurityDescriptorControl()[0] & security.SE_DACL_PROTECTED
    return entries(descriptor.GetSecurityDescriptorDacl())


def stored(path):
    return security.GetNamedSecurityInfo(str(path), security.SE_FILE_OBJECT, DACL)


def open_to_everyone(path, rights="(OI)(CI)F"):
    subprocess.run(["icacls", str(path), "/grant", f"*{EVERYONE}:{rights}"], check=True, capture_output=True)


@pytest.fixture
def calls_of(monkeypatch):
    def watch(module, name):
        calls, real = [], getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or real(*arguments))
        return calls

    return watch


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state/inner").mkdir(parents=True)
    (tmp_path / "state/inner/file").touch()
    return tmp_path / "state"


def test_each_entry_of_the_state_directory_is_given_a_protected_acl(state, calls_of):
    calls = calls_of(security, "SetNamedSecurityInfo")
    with claim_state_dir(state):
        pass
    assert {Path(call[0]).name: entries(call[5]) for call in calls} == {
        **dict.fromkeys(("state", "inner"), private(TO_CONTENTS)),
        **dict.fromkeys(("file", "server.lock"), private(0)),
    }
    assert {call[2] & 0xFFFFFFFF for call in calls} == {DACL | 0x80000000}


def test_keys_and_backups_are_created_with_that_acl(tmp_path, calls_of):
    folders, files = calls_of(win32file, "CreateDirectoryW"), calls_of(win32file, "CreateFile")
    init_authority(tmp_path / "tls")
    with staged(tmp_path / "backup", overwrite=False) as backup:
        backup.write(b"\n\x1a")
    assert [protected_entries(call[1].SECURITY_DESCRIPTOR) for call in folders] == [private(TO_CONTENTS)]
    created = {Path(call[0]).stem: call[3] for call in files if call[4] == win32file.CREATE_NEW}
    assert {".ca.key", ".server.key", ".backup"} <= created.keys()
    assert all(protected_entries(each.SECURITY_DESCRIPTOR) == private(0) for each in created.values())
    assert (tmp_path / "backup").read_bytes() == b"\n\x1a"


def test_an_entry_that_is_reported_as_a_reparse_point_is_refused_before_any_change(state, calls_of, monkeypatch):
    real, junction = Path.lstat, SimpleNamespace(st_mode=stat.S_IFDIR, st_file_attributes=0x410)
    monkeypatch.setattr(Path, "lstat", lambda path: junction if path.name == "inner" else real(path))
    calls = calls_of(security, "SetNamedSecurityInfo")
    with pytest.raises(ConfigError, match=r"inner.* is a reparse point"), claim_state_dir(state):
        pass
    assert calls == []


def test_a_shared_folder_is_refused(state, monkeypatch):
    monkeypatch.setenv("LOCALAPPDATA", str(state / "inner"))
    with pytest.raises(ConfigError, match="shared or home directory"), claim_state_dir(state):
        pass


def test_the_lock_holds_until_it_is_given_up(state):
    with claim_state_dir(state), pytest.raises(ConfigError, match="in use by another server"), claim_state_dir(state):
        pass
    with claim_state_dir(state) as again:
        assert again == state


@not_under_wine
def test_inherited_and_explicit_grants_are_gone_from_the_state_directory(state):
    open_to_everyone(state.parent)
    open_to_everyone(state / "inner/file", "R")
    with claim_state_dir(state):
        (state / "later").touch()
    assert protected_entries(stored(state)) == protected_entries(stored(state / "inner")) == private(TO_CONTENTS)
    assert protected_entries(stored(state / "inner/file")) == private(0)
    later = entries(stored(state / "later").GetSecurityDescriptorDacl())
    assert {entry[1:] for entry in later} == {entry[1:] for entry in private(0)}


@not_under_wine
def test_keys_and_backups_inherit_nothing(tmp_path):
    open_to_everyone(tmp_path)
    init_authority(tmp_path)
    with staged(tmp_path / "backup", overwrite=False):
        pass
    assert all(protected_entries(stored(tmp_path / name)) == private(0) for name in ("ca.key", "server.key", "backup"))


@not_under_wine
@pytest.mark.anyio
async def test_a_file_that_is_replaced_keeps_its_acl(rig):
    write_atomically(file := rig.workspace / "a", "one")
    open_to_everyone(file, "R")
    before = entries(stored(file).GetSecurityDescriptorDacl())
    write_atomically(file, "two")
    await rig.output("local_edit", path="a", old_text="two", new_text="three")
    assert protected_entries(stored(file)) == before


@not_under_wine
@pytest.mark.parametrize("where", ["state/inner/door", "door"])
def test_a_junction_is_refused(state, tmp_path, where):
    (outside := tmp_path / "outside").mkdir()
    make_junction(tmp_path / where, outside)
    with pytest.raises(ConfigError, match="is a reparse point"), claim_state_dir(tmp_path / where.partition("/")[0]):
        pass
