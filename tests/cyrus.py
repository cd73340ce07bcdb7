"""A throw-away Cyrus on loopback. Its package conflicts with Dovecot's: see .ci/run."""

from pathlib import Path

from tests.conftest import require_program
from tests.dovecot import ImapServer

PREFIX = Path("/opt/cyrus/usr/lib")
SETTINGS = """
configdirectory: {root}/state
partition-default: {root}/spool
cyrus_user: {user}
cyrus_group: {group}
allowplaintext: yes
sasl_pwcheck_method: alwaystrue
sasl_mech_list: PLAIN
autocreate_quota: 0
imapidlepoll: 1
"""
SERVICES = """
START {{
  recover cmd="{programs}/ctl_cyrusdb -C {config} -r"
}}
SERVICES {{
  imap cmd="{programs}/imapd -C {config}" listen="127.0.0.1:{port}" proto="tcp4"
}}
"""


class Cyrus(ImapServer):
    """`with Cyrus() as server`. Any user name logs in, and gets an inbox."""

    def __init__(self):
        programs = PREFIX / "cyrus/bin"
        master = require_program(str(programs / "master"))
        super().__init__()
        config, services = self.root / "imapd.conf", self.root / "cyrus.conf"
        settings = SETTINGS.format(root=self.root, user=self.account.pw_name, group=self.group)
        config.write_text(settings)
        services.write_text(SERVICES.format(programs=programs, config=config, port=self.port))
        for name in "state/db", "state/socket", "spool":
            (self.root / name).mkdir(parents=True)
        self.command = [master, "-D", "-C", config, "-M", services, "-p", self.root / "pid"]
        self.environment = {"LD_LIBRARY_PATH": str(next(PREFIX.glob("*-linux-*")))}
