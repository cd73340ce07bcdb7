"""A throw-away Dovecot on loopback.

Dovecot will not touch mail as root, so under root the whole server runs as `nobody`. Whatever it
must read or run belongs under `server.root`, handed over with `server.chown_root()`.
"""

import contextlib
import grp
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from imapclient import IMAPClient

from tests.conftest import require_program

PASSWORD = "not a secret"
SETTINGS = """
base_dir = {root}/run
state_dir = {root}/state
log_path = {root}/log
listen = 127.0.0.1
protocols = imap
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
first_valid_gid = 0
ssl = no
auth_failure_delay = 0
mail_fsync = never
mail_max_userip_connections = 100
mail_location = maildir:~/Maildir
passdb {{
  driver = static
  args = password=%{{env:MAIL_PASSWORD}}
}}
userdb {{
  driver = static
  args = uid={uid} gid={gid} home={root}/home/%u
}}
import_environment = $import_environment MAIL_PASSWORD
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = 0
  }}
}}
"""


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class ImapServer:
    """A server that runs inside `with`. A subclass sets `command` and `environment`."""

    def __init__(self):
        self.account = pwd.getpwuid(os.geteuid()) if os.geteuid() else pwd.getpwnam("nobody")
        self.group = grp.getgrgid(self.account.pw_gid).gr_name
        # pytest's own directories are closed to other users, and too deep for a socket's name.
        self.root = Path(tempfile.mkdtemp(prefix="imap-"))
        self.port = find_free_port()
        (self.root / "log").touch()

    @property
    def owner_arguments(self):
        """Keyword arguments for `subprocess` that run a program as the mail's owner."""
        if os.geteuid():
            return {}
        return {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}

    def chown_root(self):
        """Give everything under `root` to the user that the server runs as."""
        if os.geteuid() == 0:
            owner = f"{self.account.pw_uid}:{self.account.pw_gid}"
            subprocess.run(["chown", "-hRf", owner, self.root])

    def connect(self, user="user"):
        client = IMAPClient("127.0.0.1", self.port, ssl=False, timeout=30)
        client.login(user, PASSWORD)
        return client

    def read_errors(self):
        """The log's lines about anything that went wrong."""
        levels = ("Warning:", "Error:", "Fatal:", "Panic:")
        lines = (self.root / "log").read_text(errors="replace").splitlines()
        return [line for line in lines if any(level in line for level in levels)]

    def __enter__(self):
        self.chown_root()
        self.process = subprocess.Popen(
            self.command,
            env=self.environment,
            cwd="/",
            start_new_session=True,
            **self.owner_arguments,
        )
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
                return self
            except ConnectionRefusedError:
                time.sleep(0.02)
        errors = self.read_errors()
        self.__exit__()
        raise RuntimeError(f"{self.command[0]} did not start: {errors}")

    def __exit__(self, *_):
        # An orderly stop takes a second, and there is nothing to keep.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        shutil.rmtree(self.root, ignore_errors=True)


class Dovecot(ImapServer):
    """`with Dovecot(extra) as server`. Any user name logs in with PASSWORD.

    `extra` is config text that overrides the above; ROOT in it stands for `server.root`. Files
    that the config names can be put there between creating the object and entering it.
    """

    def __init__(self, extra=""):
        self.program = require_program("dovecot")
        super().__init__()
        self.config = self.root / "dovecot.conf"
        settings = SETTINGS.format(
            root=self.root,
            port=self.port,
            user=self.account.pw_name,
            group=self.group,
            uid=self.account.pw_uid,
            gid=self.account.pw_gid,
        )
        self.config.write_text(settings + extra.replace("ROOT", str(self.root)) + "\n")
        self.command = [self.program, "-F", "-c", self.config]
        self.environment = {"MAIL_PASSWORD": PASSWORD}

    def get_home(self, user="user"):
        path = self.root / "home" / user
        path.mkdir(parents=True, exist_ok=True)
        return path
