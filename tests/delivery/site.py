"""A mail server that is set up with the commands and files of docs/server.md.

Paths move under a temporary directory, and ports to free ones. Commands that change the system,
such as apt-get, do nothing.
"""

import contextlib
import grp
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.conftest import CORPORA, PROGRAM, ROOT
from tests.dovecot import Dovecot, find_free_port
from tests.server.conftest import create_postfix, submit_message, wait_until

PAGE = (ROOT / "docs/server.md").read_text()
SYSTEM_COMMANDS = "apt-get python3.15 ln useradd systemctl doveadm postfix"
SYSTEM_PATHS = r"(?<![\w}])/(?:etc|run|opt|var/lib|var/vmail)\b"
LISTENER = "service {0} {{\n inet_listener {0} {{\n port = {1}\n }}\n}}\n"


class Site:
    def __init__(self, stack):
        self.lmtp_port, auth_port, self.milter_port = (find_free_port() for _ in range(3))
        self.postfix = create_postfix(
            f"virtual_transport = lmtp:inet:127.0.0.1:{self.lmtp_port}",
            "virtual_alias_maps = inline:{sales@example.org=ann@example.org}",
            "smtpd_sasl_auth_enable = yes",
            "smtpd_sasl_type = dovecot",
            f"smtpd_sasl_path = inet:127.0.0.1:{auth_port}",
        )
        self.dovecot = Dovecot(
            "protocols = imap lmtp\n"
            + LISTENER.format("lmtp", self.lmtp_port)
            + LISTENER.format("auth", auth_port)
            + "!include ROOT/etc/dovecot/conf.d/*.conf"
        )
        self.root = self.dovecot.root
        self.shared_model = self.root / "var/lib/spamfilter/model.db"
        self.environment = {
            "PATH": f"{Path(PROGRAM).parent}:/usr/bin:/usr/sbin",
            "HOME": str(self.root / "root"),
            "SPAMFILTER_SYSTEM_CONFIG": f"{self.root}/etc/spamfilter/config.toml",
        }
        self._create_files()
        self.run_script("".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)))
        self.owners = {path.owner() for path in (self.root / "var/lib/spamfilter").rglob("*")}
        self.unit = (self.root / "etc/systemd/system/spamfilter.service").read_text()
        self.start_server()
        stack.callback(self.stop_server)
        stack.enter_context(self.dovecot)
        stack.enter_context(self.postfix)

    def start_server(self):
        command = shlex.split(re.search("ExecStart=(.*)", self.unit.replace("\\\n", ""))[1])
        with open(self.root / "server.log", "w") as log:
            self.server = subprocess.Popen(
                [*command, "--workers", "1"], env=self.environment, stderr=log
            )
        wait_until(lambda: "milter on" in self.read_log())
        self.dovecot.chown_root()

    def stop_server(self):
        self.server.terminate()
        self.server.wait()

    def _create_files(self):
        for name in "etc/dovecot/conf.d", "etc/systemd/system", "run/spamfilter":
            (self.root / name).mkdir(parents=True)
        for file in Path(shutil.copytree(ROOT / "recipes", self.root / "recipes")).rglob("*"):
            if file.is_file():
                file.write_text(self.relocate_paths(file.read_text()))
        maildir = self.root / "var/vmail/example.org/postmaster/Maildir"
        for folder, label in (".Archive", "ham"), (".Junk", "spam"):
            shutil.copytree(CORPORA / "sample" / label, maildir / folder)
        for name in "cur", "new", "tmp":
            (maildir / name).mkdir()

    def relocate_paths(self, text):
        account = self.dovecot.account
        group = grp.getgrgid(account.pw_gid).gr_name
        for old, new in {
            "/opt/spamfilter/bin/pip": "true",
            "/usr/local/bin/spamfilter": PROGRAM,
            ":7831": f":{self.milter_port}",
            "-o spamfilter -g spamfilter": f"-o {account.pw_name} -g {group}",
            # This Dovecot is not root, so it cannot join a group. It owns the socket instead.
            "mail_access_groups = $mail_access_groups spamfilter": "",
        }.items():
            text = text.replace(old, new)
        return re.sub(SYSTEM_PATHS, rf"{self.root}\g<0>", text)

    def run_script(self, script):
        functions = [f"{name}() {{ :; }}" for name in SYSTEM_COMMANDS.split()]
        functions.append(f'postconf() {{ command postconf -c {self.postfix.root} "$@"; }}')
        functions.append(f'sievec() {{ command sievec -c {self.dovecot.config} "$@"; }}')
        command = ["bash", "-ec", "\n".join([*functions, self.relocate_paths(script)])]
        result = subprocess.run(command, cwd=self.root, env=self.environment, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return result

    def read_log(self):
        return (self.root / "server.log").read_text()

    @contextlib.contextmanager
    def enable_setting(self, name, value=""):
        """Uncomment the setting `name` in the config file, and reload."""
        config = self.root / "etc/spamfilter/config.toml"
        before = config.read_text()
        self._reload_config(
            config, re.sub(f"# {name} = (.*)", rf"{name} = {value or r'\1'}", before)
        )
        try:
            yield
        finally:
            self._reload_config(config, before)

    def _reload_config(self, config, text):
        config.write_text(text)
        reloads = self.read_log().count("reloaded")
        self.run_script(f"MAINPID={self.server.pid}; " + re.search("ExecReload=(.*)", self.unit)[1])
        wait_until(lambda: self.read_log().count("reloaded") > reloads)

    def deliver_message(self, user, raw, **options):
        """Return the folder that the message is delivered to, and its bytes there."""
        maildir = self.root / "home" / user / "Maildir"
        before = set(maildir.glob("**/[cn][ue][rw]/*"))
        deliveries = self.postfix.read_log().count("status=sent")
        submit_message(self.postfix, raw, options.pop("address", user), **options)
        wait_until(lambda: self.postfix.read_log().count("status=sent") > deliveries)
        (file,) = set(maildir.glob("**/[cn][ue][rw]/*")) - before
        return file.parent.parent.name.replace("Maildir", "INBOX").lstrip("."), file.read_bytes()

    def list_trainings(self, user):
        return re.findall(rf"lesson=(\w+) user={user} changed=yes", self.read_log())


def move_messages(client, source, target, *criteria):
    client.select_folder(source)
    client.move(client.search(criteria or "ALL"), target)
