# Report a move, an upload or a flag change to the server, which decides whether to train on it.
require ["environment", "imap4flags", "imapsieve", "special-use", "variables",
         "vnd.dovecot.execute", "vnd.dovecot.imapsieve"];

if environment :matches "imap.mailbox" "*" { set "target" "${1}"; }

# The two conditions that end in "stop" only save time: the server would ignore these events.
if specialuse_exists "${target}" "\\Trash" { stop; }

if environment :is "imap.cause" "FLAG" {
    set "source" "${target}";
    if environment :matches "imap.changedflags" "*" { set "changed" "${1}"; }
    if not string :contains "${changed}" ["Junk", "\\Answered", "\\Flagged"] { stop; }
} elsif environment :is "imap.cause" "COPY" {
    if environment :matches "vnd.dovecot.mailbox-from" "*" { set "source" "${1}"; }
    if specialuse_exists "${source}" "\\Junk" { set "source_use" "\\Junk"; }
    if specialuse_exists "${source}" "\\Trash" { set "source_use" "\\Trash"; }
}

if specialuse_exists "${target}" "\\Junk" { set "target_use" "\\Junk"; }
if specialuse_exists "${target}" "\\Sent" { set "target_use" "\\Sent"; }
if specialuse_exists "${target}" "\\Drafts" { set "target_use" "\\Drafts"; }

# Sieve cannot list a message's flags.
if hasflag "\\Seen" { addflag "flags" "\\Seen"; }
if hasflag "\\Answered" { addflag "flags" "\\Answered"; }
if hasflag "\\Flagged" { addflag "flags" "\\Flagged"; }
if hasflag "$Junk" { addflag "flags" "$Junk"; }
if hasflag "$NotJunk" { addflag "flags" "$NotJunk"; }
if hasflag "Junk" { addflag "flags" "Junk"; }
if hasflag "NonJunk" { addflag "flags" "NonJunk"; }
if hasflag "$Spamfilter" { addflag "flags" "$Spamfilter"; }

# A scan sets this keyword on the spam that it moves. Once that has left Junk, any move is the user's.
if allof (string :is "${source_use}" "\\Junk", not string :is "${target_use}" "\\Junk") {
    removeflag "$Spamfilter";
}

execute :pipe "report-event" [
    "source=${source}", "source_use=${source_use}", "target=${target}", "target_use=${target_use}",
    "flags=${flags}", "changed_flags=${changed}"
];
