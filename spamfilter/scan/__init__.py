"""The cron job: train on the user's actions, tag new mail, and move spam.

A scan is one to three passes over a mailbox, which `run` drives. In each, `scan_pass` reads what
has changed, `inference` works out the user's actions, `training` records and trains their feedback,
`planner` decides what to tag and move, and a `mailboxes.base.Mailbox` applies that. Of a pass's
stages only `run` writes message states and listings to the `store`.

entry         A message as a folder's listing shows it: its name and flags.
key           What identifies an entry in its folder, whatever its flags.
identity      A hash of a message, the same in any folder, tagged or not.
history       The state of an identity in one account.
batch         The moves and training of one scan or review, stored for `undo`.
"""
