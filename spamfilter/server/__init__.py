"""Filtering for a mail server: the spamd and milter protocols, with a log and counters."""
