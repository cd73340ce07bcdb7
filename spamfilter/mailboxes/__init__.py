"""Mail stores that a scan can change: Maildir, mbox and IMAP."""
