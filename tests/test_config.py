"""The config files, and how the system's and the user's combine."""

import pytest

from spamfilter.config import Config, list_config_files, load_config
from spamfilter.errors import ConfigError
from spamfilter.verdict import Cutoffs

SYSTEM = """
model = "shared.db"
user_models = "users"
block = ["Offers.example"]
[cutoffs]
ham = 0.2
[[mailbox]]
path = "/var/vmail"
"""


@pytest.fixture
def system(tmp_path, monkeypatch):
    path = tmp_path / "system.toml"
    path.write_text(SYSTEM)
    monkeypatch.setenv("SPAMFILTER_SYSTEM_CONFIG", str(path))
    return path


@pytest.fixture
def user_file(empty_home):
    path = empty_home / ".config/spamfilter/config.toml"
    path.parent.mkdir(parents=True)
    return path


def test_the_systems_file_serves_a_user_who_has_none(system):
    config = load_config()
    assert list_config_files() == [str(system)]
    assert config.model == str(system.parent / "shared.db")
    assert config.block == ("Offers.example",)
    assert config.mailboxes[0].path == "/var/vmail"


def test_the_users_settings_override_the_systems_individually(system, user_file):
    user_file.write_text(
        'model = "mine.db"\nblock = ["a@b.example"]\n[cutoffs]\nspam = 0.9\n'
        '[[mailbox]]\npath = "/home/me/Maildir"\nspam = ["Rubbish"]'
    )
    config = load_config()
    assert config.model == str(user_file.parent / "mine.db")
    assert config.user_models == str(system.parent / "users")
    assert config.block == ("Offers.example", "a@b.example")
    assert config.cutoffs == Cutoffs(0.2, 0.9)
    assert [(box.path, box.spam) for box in config.mailboxes] == [
        ("/home/me/Maildir", ("Rubbish",))
    ]


def test_a_named_file_stands_alone(system, user_file, monkeypatch):
    user_file.write_text("")
    assert load_config(str(user_file)) == Config()
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(user_file))
    assert load_config() == Config()


def test_the_systems_file_can_be_turned_off(system, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_SYSTEM_CONFIG", "")
    assert load_config() == Config()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('block = ["nobody"]', "block: 'nobody' is neither"),
        ('[[mailbox]]\npath = "m"\nham = "Kept"', "ham in .* must be a list"),
        ('[[mailbox]]\npath = "m"\nignore = [1]', "must list folder names"),
        ('[[mailbox]]\npath = "m"\nham = ["Old"]\nspam = ["old"]', "under both ham and spam"),
    ],
)
def test_a_mistake_is_named_with_its_file(system, text, cause):
    system.write_text(text)
    with pytest.raises(ConfigError, match=f"{system}: .*{cause}"):
        load_config()
