from spamfilter.cli.lists import create_command

command = create_command("allow", "Treat mail from these senders as ham.")
