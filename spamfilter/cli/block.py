from spamfilter.cli.lists import create_command

command = create_command("block", "Treat mail from these senders as spam.")
