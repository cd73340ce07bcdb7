"""Whether the account that runs the filter can read and write its files."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager

from spamfilter.errors import ConfigError


def find_service_account(paths: list[str], name: str | None) -> pwd.struct_passwd | None:
    """Return the account `name` or, for root, the owner of any of `paths`. None is this process."""
    if name:
        try:
            account = pwd.getpwnam(name)
        except KeyError:
            raise ConfigError(f"there is no user {name} on this machine") from None
        if os.geteuid() not in (0, account.pw_uid):
            raise ConfigError("only root can check as another user")
        return account if account.pw_uid != os.geteuid() else None
    owners = (os.stat(path).st_uid for path in paths if os.path.exists(path))
    if os.geteuid() or (uid := next(filter(None, owners), None)) is None:
        return None
    try:
        return pwd.getpwuid(uid)
    except KeyError:  # Virtual users often share a UID that has no name.
        return pwd.struct_passwd((str(uid), "", uid, uid, "", "", ""))


def list_inaccessible(account: pwd.struct_passwd | None, paths: list[str], mode: int) -> list[str]:
    """Return the existing `paths` for which `account` lacks the access `mode`."""
    existing = list(filter(os.path.exists, paths))
    with _switch_account(account):
        return [path for path in existing if not os.access(path, mode, effective_ids=True)]


@contextmanager
def _switch_account(account: pwd.struct_passwd | None) -> Iterator[None]:
    if account is None:
        yield
        return
    groups, gid = os.getgroups(), os.getegid()
    try:
        os.setgroups(os.getgrouplist(account.pw_name, account.pw_gid))
        os.setegid(account.pw_gid)
        os.seteuid(account.pw_uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)
