"""Model-written mail: a shop's receipts, phishing, and the genuine mail that phishing imitates."""

import random

BRANDS = ("Northbank", "Cloudbox", "Paywave", "Streamly", "Parcelgo", "Maildesk", "Shopnest")
ITEMS = ("kettle", "desk lamp", "rucksack", "notebook", "umbrella", "teapot", "doormat")
LURES = {
    "Reset your password": "We received a request to reset the password for your account. "
    "Click the link below to choose a new password within 24 hours, or it will be locked.",
    "Confirm your email address": "Please confirm your email address to keep your account. "
    "Unconfirmed accounts are closed after 48 hours. Click the button below to verify.",
    "Unusual sign-in activity": "We detected a sign-in to your account from a new device. "
    "If this was not you, verify your identity immediately to secure your account.",
    "Your payment was declined": "We could not process your latest payment. "
    "Update your billing information now to avoid the suspension of your account.",
    "Your mailbox is almost full": "Your storage is full, and incoming messages are on hold. "
    "Sign in to restore access and release your pending messages.",
}
GENUINE_TEXTS = {
    "Reset your {} password": "Someone asked to reset the password for your account. Use the "
    "link below to choose a new one. If you did not ask for this, you can ignore this email.",
    "Please confirm your email address": "Welcome! Please confirm your email address with the "
    "button below, so that we can finish setting up your account.",
}


def build_html_mail(name, domain, subject, text, *, link_domain=None, relay=None, result="pass"):
    serial = random.Random(domain + subject + text).getrandbits(40)
    relay, link_domain = relay or f"mail.{domain}", link_domain or domain
    lines = [
        f"Authentication-Results: mx.example.org; dkim={result} header.d={domain};"
        f" spf={result} smtp.mailfrom={relay}; dmarc={result} header.from={domain}",
        f"Received: from {relay} ([198.51.100.{len(relay) * 7 % 250}]) by mx.example.org",
        f"From: {name} <no-reply@{domain}>",
        "To: robin@example.org",
        f"Subject: {subject}",
        f"Date: Mon, 2 Nov 2026 {serial % 24:02}:15:00 +0000",
        f"Message-ID: <{serial:x}@{domain}>",
        "MIME-Version: 1.0",
        "Content-Type: text/html; charset=utf-8",
        "",
        f"<p>Hello,</p><p>{text}</p><a href='https://{link_domain}/{serial:x}'>Continue</a>",
        f"<p>Thanks, the {name} team</p>",
    ]
    return "\n".join(lines).encode()


def build_receipt(index, domain="hearthware.example", **options):
    text = (
        f"Thank you for your purchase. Your {ITEMS[index % len(ITEMS)]} will ship in two days. "
        f"We charged {20 + index}.50 EUR to your card. You can track order {4100 + index} online."
    )
    return build_html_mail("Hearthware", domain, f"Receipt {4100 + index}", text, **options)


def build_phishing(index):
    rng = random.Random(index)
    brand, (subject, text) = rng.choice(BRANDS), rng.choice(list(LURES.items()))
    domain = f"{brand.lower()}-{rng.choice(['secure', 'login', 'help'])}{index}.example"
    return build_html_mail(
        brand,
        domain,
        subject,
        text,
        link_domain=rng.choice([domain, f"site{index}.example"]),
        relay=f"vps{index}.host{rng.randrange(9)}.example",
        result=rng.choice(["pass", "fail", "none"]),
    )


def build_first_contacts():
    """Return genuine password resets and address confirmations, all from new senders."""
    return [
        build_html_mail(name, f"{name.lower()}.example", subject.format(name), text)
        for name in ("Fernway", "Tidepool")
        for subject, text in GENUINE_TEXTS.items()
    ]
