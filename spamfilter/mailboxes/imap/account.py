"""IMAP URLs, logging in without exposing a secret, and translating the errors of a session."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote
lazy import ipaddress
lazy import socket
lazy import ssl
lazy import subprocess

lazy from imapclient import IMAPClient, exceptions

from spamfilter.config import MailboxConfig
from spamfilter.errors import MailboxError, describe_error
from spamfilter.mailboxes.base import ThrottledError, UnreachableError
lazy from spamfilter.mailboxes.imap.providers import find_provider_by_host

PASSWORD_VARIABLE, TOKEN_VARIABLE = "SPAMFILTER_IMAP_PASSWORD", "SPAMFILTER_IMAP_TOKEN"
TIMEOUT_SECONDS = 60
_URL = re.compile(
    r"(imaps?)://([^/\x00-\x1f]+)@([^@/:\[\]\s]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?(?:/([^\x00-\x1f]*))?",
    re.IGNORECASE,
)
_PORTS = {"imap": 143, "imaps": 993}
# OpenSSL's codes for why a certificate is rejected.
_OUT_OF_DATE, _WRONG_NAME = (9, 10), (62, 64)
# As Microsoft, Gmail, Yahoo and Dovecot word it. A response code alone is ambiguous: OVERQUOTA
# also means a full mailbox, and UNAVAILABLE one bad message.
_THROTTLING = (
    r"(?i)is throttled|\[THROTTLED]|backoff time|rate limit|bandwidth limit"
    r"|too many (?:simultaneous|requests|connections)|maximum number of connections"
)
_password_overrides: dict[str, str] = {}


class LoginError(MailboxError):
    """The server has rejected the password or token."""


class ImapUrl(NamedTuple):
    scheme: str
    user: str
    host: str
    port: int
    folder: str

    @property
    def account(self) -> str:
        port = "" if self.port == _PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{self.user}@{self.host}{port}"

    @property
    def url(self) -> str:
        return f"{self.account}/{self.folder}"

    def format_folder_url(self, path: str) -> str:
        return f"{self.account}/{path.replace('%', '%25')}"


def parse_url(url: str) -> ImapUrl:
    """Errors never repeat the address, in case it holds a password."""
    if re.match(r"[^/]*://[^/:]*:(?!\d+(/|$))[^\]]*@", url):
        raise MailboxError(
            "an IMAP address must not hold a password, which other users could see; "
            f"use password_command in the config file, or {PASSWORD_VARIABLE}"
        )
    match = _URL.fullmatch(url)
    parts = [unquote(part or "") for part in match.groups()] if match else []
    if not parts or re.search(r"[\x00-\x1f]", "".join(parts)) or int(parts[3] or 0) > 65535:
        raise MailboxError("an IMAP address looks like imaps://user@mail.example.org/Folder")
    scheme, user, host, port, folder = parts
    folder = folder.strip("/")
    scheme, folder = scheme.lower(), "INBOX" if folder.upper() in ("", "INBOX") else folder
    return ImapUrl(scheme, user, host.lower(), int(port or _PORTS[scheme]), folder)


def has_secret(mailbox: MailboxConfig) -> bool:
    return bool(mailbox.password_command or mailbox.password_file or mailbox.token_command)


def find_account_settings(url: str, configured: Iterable[MailboxConfig]) -> Iterator[MailboxConfig]:
    """Yield each `[[mailbox]]` in the same account as `url`."""
    account = parse_url(url).account
    for mailbox in configured:
        with contextlib.suppress(MailboxError):  # Its path is not an IMAP URL.
            if parse_url(mailbox.path).account == account:
                yield mailbox


def merge_credentials(mailbox: MailboxConfig, configured: Iterable[MailboxConfig]) -> MailboxConfig:
    """Fill the credentials that `mailbox` lacks from any `[[mailbox]]` of its account."""
    for other in find_account_settings(mailbox.path, configured):
        mailbox = mailbox._replace(ca_file=mailbox.ca_file or other.ca_file)
        if not has_secret(mailbox):
            mailbox = mailbox._replace(
                password_command=other.password_command,
                password_file=other.password_file,
                token_command=other.token_command,
            )
    return mailbox


@contextlib.contextmanager
def override_password(url: str, password: str) -> Iterator[None]:
    """Within this, every login to the account uses this password, whatever else is configured."""
    account = parse_url(url).account
    _password_overrides[account] = password
    try:
        yield
    finally:
        _password_overrides.pop(account, None)


def parse_throttling(address: ImapUrl, error: Exception) -> ThrottledError | None:
    """Return the error to raise, if the server's reply in `error` says that it is throttling."""
    if not re.search(_THROTTLING, str(error)):
        return None
    message = f"{address.account} is throttling requests; try again later"
    if match := re.search(r"(?i)backoff time: *(\d{1,8}) *milli", str(error)):
        return ThrottledError(message, int(match[1]) / 1000)
    return ThrottledError(message)


@contextlib.contextmanager
def translate_imap_errors(address: ImapUrl) -> Iterator[None]:
    """Turn the library's and the network's errors into a MailboxError of one line."""
    try:
        yield
    except (exceptions.IMAPClientError, OSError) as error:
        is_network = isinstance(error, OSError) and not error.filename
        is_disconnected = is_network or isinstance(error, exceptions.IMAPClientAbortError)
        error_type = UnreachableError if is_disconnected else MailboxError
        message = f"{address.url}: {describe_error(error)}"
        raise parse_throttling(address, error) or error_type(message) from None


def connect(config: MailboxConfig) -> Any:
    """Return a logged-in IMAPClient."""
    address = parse_url(config.path)
    secret, is_token = _load_secret(address, config)
    if not secret:
        raise MailboxError(
            f"no password for {address.account}: give its [[mailbox]] in the config file a "
            f"password_file or password_command, or set {PASSWORD_VARIABLE}{_get_advice(address)}"
        )
    with translate_imap_errors(address), contextlib.ExitStack() as on_failure:
        client = _open(address, config.ca_file, on_failure)
        _log_in(client, address, secret, is_token=is_token)
        on_failure.pop_all()
    client.normalise_times = False
    return client


def disconnect(client: Any) -> None:
    """LOGOUT, unlike CLOSE, expunges nothing. IMAPClient's exit copes with a broken connection."""
    with client:
        pass


def _open(address: ImapUrl, ca_file: str | None, on_failure: contextlib.ExitStack) -> Any:
    host, is_tls = address.host.strip("[]"), address.scheme == "imaps"
    try:
        context = _create_ssl_context(ca_file) if is_tls else None
        client = IMAPClient(
            host, address.port, ssl=is_tls, ssl_context=context, timeout=TIMEOUT_SECONDS
        )
        on_failure.callback(disconnect, client)
        # A command that is written in parts must not wait for the first part's acknowledgement.
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        is_loopback = ipaddress.ip_address(client.socket().getpeername()[0]).is_loopback
        if not is_tls and (not is_loopback or client.has_capability("LOGINDISABLED")):
            if not client.has_capability("STARTTLS"):
                raise MailboxError(
                    f"{address.host} offers no encryption on port {address.port}, so no password "
                    "was sent; use imaps://"
                )
            client.starttls(_create_ssl_context(ca_file))
    except ssl.SSLCertVerificationError as error:
        advice = "if you made it yourself, name it as ca_file in the config file"
        if error.verify_code in _WRONG_NAME:
            advice = "use the host name that it was made for"
        elif error.verify_code in _OUT_OF_DATE:
            advice = "renew it, or check this machine's clock"
        elif ca_file:
            advice = f"{ca_file} must hold it, or the certificate that signed it"
        raise MailboxError(
            f"the certificate of {address.host} is not trusted ({error.verify_message}); {advice}"
        ) from None
    except ssl.SSLError as error:
        hint = "; if it expects STARTTLS, use imap://" * is_tls
        raise MailboxError(f"no TLS with {address.account} ({error.reason}){hint}") from None
    except UnicodeError:
        raise MailboxError(f"{address.host} is not a valid host name") from None
    return client


def _create_ssl_context(ca_file: str | None) -> Any:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise MailboxError(f"cannot use the ca_file {ca_file}: {describe_error(error)}") from None
    # The default requires extensions that most private certificate authorities lack. The chain,
    # the dates and the host name are verified all the same.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _log_in(client: Any, address: ImapUrl, secret: str, *, is_token: bool) -> None:
    # iCloud offers AUTHENTICATE PLAIN but accepts only LOGIN, which cannot carry every character.
    is_simple_user = re.fullmatch(r"[\w@.+=-]+", address.user)
    prefers_plain = not is_simple_user or client.has_capability("LOGINDISABLED")
    is_ascii = (address.user + secret).isascii()
    try:
        if is_token:
            client.oauth2_login(address.user, secret)
        elif not is_ascii or (prefers_plain and client.has_capability("AUTH=PLAIN")):
            client.plain_login(address.user, secret)
        else:
            client.login(address.user, secret)
    except exceptions.LoginError as error:
        if throttled := parse_throttling(address, error):
            raise throttled from None
        # A server may quote what it was sent, plainly or in base64.
        reason = re.sub(r"^b?['\"]|['\"]$|[\w+/=]{24,}", "", str(error).replace(secret, "***"))
        advice = "" if is_token else _get_advice(address)
        raise LoginError(f"{address.account} refused the login: {reason}{advice}") from None
    except UnicodeError:
        raise MailboxError(f"the password of {address.account} is not valid UTF-8") from None


def _get_advice(address: ImapUrl) -> str:
    provider = find_provider_by_host(address.host)
    return f". {provider.advice}" if provider and provider.advice else ""


def _load_secret(address: ImapUrl, config: MailboxConfig) -> tuple[str, bool]:
    """Return the password or token, and whether it is a token."""
    if address.account in _password_overrides:
        return _password_overrides[address.account], False
    if config.token_command:
        text, is_token = _run_secret_command(address, config.token_command), True
    elif config.password_command:
        text, is_token = _run_secret_command(address, config.password_command), False
    elif config.password_file:
        text, is_token = _read_password_file(config.password_file), False
    else:
        token = os.environ.get(TOKEN_VARIABLE)
        text, is_token = token or os.environ.get(PASSWORD_VARIABLE, ""), bool(token)
    # Only the first line counts, as `pass` and the like expect.
    return re.split(r"[\r\n]", text)[0], is_token


def _read_password_file(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.readline()
    except OSError as error:
        raise MailboxError(f"cannot read the password_file {describe_error(error)}") from None
    if not text.strip():
        raise MailboxError(f"the first line of the password_file {path} is empty")
    return text


def _run_secret_command(address: ImapUrl, command: str) -> str:
    # Neither the command nor its output is shown, as either could hold the secret.
    name = f"the password or token command of {address.account}"
    try:
        process = subprocess.run(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise MailboxError(f"{name} did not finish in {TIMEOUT_SECONDS} seconds") from None
    if process.returncode:
        raise MailboxError(f"{name} failed with status {process.returncode}; try it in a shell")
    if not process.stdout.strip():
        raise MailboxError(f"{name} printed nothing")
    return os.fsdecode(process.stdout)
