"""From a user's actions to training, for `scan`, the server and `review` alike.

events      The types: a `UserAction` goes in, and `Feedback` comes out.
rules       Pure functions from one action to its feedback.
guard       Pure functions that limit what a bulk change trains.
trainer     The one writer of feedback to the model.
stream      The same pipeline for a server, which receives one event at a time.
journal     The server's undo journal, stored in the model's entries.
"""
