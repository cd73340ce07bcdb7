"""A user who acts at random. USER_ROUNDS sets the number of seeds."""

import os
import random

import pytest

from tests.scan.mailbox_fixtures import DAY_SECONDS, INBOX, build_message, get_label

ROUNDS = int(os.environ.get("USER_ROUNDS", "2"))
# Junk is cleared as it refills, and a rescued message is deleted as a receipt is junked upstream.
REGRESSION_SEEDS = (18, 23)


@pytest.mark.parametrize("seed", sorted({*range(ROUNDS), *REGRESSION_SEEDS}))
def test_no_learned_label_contradicts_true_label(mailbox_fixture, seed, advance_clock):
    """A message's name gives its apparent label. One in five has the opposite label."""
    rng, true_labels, folders = random.Random(seed), {}, {}
    for folder in "Junk", "Archive", "Backup", "Trash":
        mailbox_fixture.create_folder(folder)
    keeps_copies = rng.random() < 0.5

    def deliver_message():
        apparent_label = rng.choice(["ham", "spam"])
        # The provider catches some spam, and the odd receipt, which the user opens and leaves.
        by_provider = rng.random() < 0.2
        name = "receipt" if by_provider and apparent_label == "ham" else apparent_label
        name += str(len(true_labels))
        is_typical = by_provider or rng.random() < 0.8
        true_labels[name] = (
            apparent_label if is_typical else {"ham": "spam", "spam": "ham"}[apparent_label]
        )
        folder = "Junk" if by_provider else INBOX
        mailbox_fixture.deliver(name, folder=folder, age=0)
        if keeps_copies:
            mailbox_fixture.add(
                "Backup", build_message(name), "", mailbox_fixture.find(name, folder).date
            )
        if by_provider and apparent_label == "ham":
            mailbox_fixture.set_flags(name, "S", "Junk")
        folders[name] = None if by_provider and apparent_label == "ham" else folder

    def move(name, folder, flags=""):
        if flags:
            mailbox_fixture.set_flags(name, flags, folders[name])
        mailbox_fixture.move(name, folders[name], folder)
        folders[name] = folder

    def handle_message(name):
        folder, choice = folders[name], rng.randrange(5)
        if true_labels[name] == "spam" and folder == INBOX:
            if choice == 0:
                mailbox_fixture.set_keyword(name, "$Junk")
            else:
                move(name, "Junk" if choice < 4 else "Trash", rng.choice(["", "S"]))
        elif true_labels[name] == "spam":
            mailbox_fixture.set_flags(name, "S", folder)
        elif folder == "Junk":
            move(name, INBOX) if choice < 3 else move(name, "Archive", "S")
        elif folder == INBOX and choice < 3:
            move(name, ["Archive", "Archive", "Trash"][choice], rng.choice(["S", "RS"]))
        elif folder == INBOX:
            mailbox_fixture.set_flags(name, "FS") if choice == 3 else mailbox_fixture.set_keyword(
                name, "$NotJunk"
            )

    def clear_junk():
        junk = [name for name, folder in folders.items() if folder == "Junk"]
        all_of_it = len(junk) == len(mailbox_fixture.list_names("Junk"))
        unread = not any("S" in message.flags for message in mailbox_fixture.list_messages("Junk"))
        target = rng.choice(["Trash", "Archive" if all_of_it and unread else "Trash"])
        for name in junk:
            move(name, target)
            folders[name] = None

    def scan_and_check():
        mailbox_fixture.scan("Junk")
        for name in set(mailbox_fixture.list_names("Junk")):
            folders[name] = folders[name] and "Junk"
        for name in true_labels:
            learned = get_label(name)
            assert learned is None or learned.label == true_labels[name], name

    mailbox_fixture.scan("Junk")
    for _ in range(40):
        step, known = rng.random(), [name for name, folder in folders.items() if folder]
        if step < 0.35 or not known:
            deliver_message()
        elif step < 0.7:
            handle_message(rng.choice(known))
        elif step < 0.75:
            clear_junk()
        else:
            scan_and_check()
    scan_and_check()
    advance_clock(8 * DAY_SECONDS)
    scan_and_check()
