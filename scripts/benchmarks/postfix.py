"""A temporary Postfix on loopback, for the milter's tests and benchmark. It needs root.

It has no SMTP client and asks no DNS server, so no mail can leave it. Its transport `smtp`
delivers to the same Maildir as local mail.
"""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

HOST = "127.0.0.1"
DOMAIN = "example.org"
POSTCONF = "/usr/sbin/postconf"
SETTINGS = """
compatibility_level = 3.6
queue_directory = {root}/queue
data_directory = {root}/data
maillog_file_prefixes = {root}
maillog_file = {root}/log
myhostname = mx.{domain}
inet_interfaces = {host}
inet_protocols = ipv4
mynetworks = {host}
mydestination =
alias_maps =
local_header_rewrite_clients =
smtpd_peername_lookup = no
smtp_dns_support_level = disabled
in_flow_delay = 0
relay_transport = error
local_transport = error
virtual_mailbox_domains = {domain}
virtual_mailbox_base = {root}/mail
virtual_mailbox_maps = static:box/
virtual_uid_maps = static:{uid}
virtual_gid_maps = static:{gid}
"""
SERVICES = """
{host}:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
proxymap unix - - n - - proxymap
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
error unix - - n - - error
retry unix - - n - - error
discard unix - - n - - discard
virtual unix - n n - - virtual
smtp unix - n n - - virtual
lmtp unix - - n - - lmtp
pickup unix n - n 60 1 pickup
postlog unix-dgram n - n - 1 postlogd
"""
QUEUES = "active bounce corrupt defer deferred flush hold incoming private public saved trace"


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


class Postfix:
    """`with Postfix("name = value", ...) as postfix`. By default, all mail lands in `inbox`."""

    def __init__(self, *settings: str) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="postfix-"))
        self.root.chmod(0o755)
        self.port = find_free_port()
        self.inbox = self.root / "mail/box/new"
        nobody = pwd.getpwnam("nobody")
        values = {"root": self.root, "host": HOST, "port": self.port, "domain": DOMAIN}
        main = SETTINGS.format(uid=nobody.pw_uid, gid=nobody.pw_gid, **values)
        (self.root / "main.cf").write_text(main)
        (self.root / "master.cf").write_text(SERVICES.format(**values))
        if settings:
            subprocess.run([POSTCONF, "-c", self.root, "-e", *settings], check=True)
        (self.root / "log").touch()
        (self.root / "queue/pid").mkdir(parents=True)
        for name in "data", "mail", *(f"queue/{queue}" for queue in QUEUES.split()):
            (self.root / name).mkdir()
            shutil.chown(self.root / name, "nobody" if name == "mail" else "postfix")
        for name, mode in ("maildrop", 0o1730), ("public", 0o711):
            (self.root / "queue" / name).mkdir(exist_ok=True)
            shutil.chown(self.root / "queue" / name, "postfix", "postdrop")
            (self.root / "queue" / name).chmod(mode)

    def read_log(self) -> str:
        return (self.root / "log").read_text(errors="replace")

    def __enter__(self) -> Postfix:
        command = [POSTCONF, "-c", self.root, "-h", "daemon_directory"]
        master = Path(subprocess.check_output(command, text=True).strip(), "master")
        # Postfix waits for a config file that has only just changed to settle.
        for name in "main.cf", "master.cf":
            os.utime(self.root / name, (0, 0))
        # The master starts a session of its own, which holds all its children.
        self.process = subprocess.Popen([master, "-c", self.root])
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(ConnectionRefusedError):
                socket.create_connection((HOST, self.port)).close()
                return self
            time.sleep(0.02)
        self.__exit__()
        raise RuntimeError("Postfix did not start")

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.root, ignore_errors=True)
