# File spam in Junk, unless the user's own script has filed the message elsewhere.
require ["fileinto", "mailbox"];

if anyof (
    header :is "X-Spam-Flag" "YES",
    # rspamd's verdict counts until spamfilter writes its own status, which shadow mode does not.
    allof (header :is "X-Spam" "Yes", not header :matches "X-Spam-Status" "No, score=* required=5.0")
) {
    fileinto :create "Junk";
}
