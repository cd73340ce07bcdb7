# Tag each message with its recipient's verdict, before the user's own script runs.
# If the server is down or the command is missing, the message stays as it came.
require ["vnd.dovecot.filter"];

filter "ask-server";
