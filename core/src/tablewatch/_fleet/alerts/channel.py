"""One Apprise URL."""

from __future__ import annotations

import logging
from hashlib import sha256

from tablewatch._fleet.alerts.wording import Message
from tablewatch._install import install_advice
from tablewatch._model.errors import ConfigError
from tablewatch._model.text import hide_secrets

try:
    import apprise
except ImportError:
    raise ConfigError("alerts need Apprise", install_advice("tablewatch[alerts]")) from None


class Channel:
    def __init__(self, number: int, url: str) -> None:
        hide_secrets({"secret": url})
        # Its logs quote parts of URLs and of replies, and either may hold a token.
        logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        if not self._apprise.add(url):
            raise ConfigError(
                f"Apprise does not take URL {number} of alerts",
                "Write it like slack://TokenA/TokenB/TokenC or mailto://user:password@host.",
            )
        self.name = f"URL {number} of alerts ({url.partition(':')[0]})"
        #: Stands for it in the store.
        self.key = sha256(url.encode(errors="replace")).hexdigest()[:16]

    def send(self, message: Message) -> bool:
        return bool(
            self._apprise.notify(
                title=message.title,
                body=message.body,
                notify_type=apprise.NotifyType(message.tone),
                body_format=apprise.NotifyFormat.TEXT,
            )
        )
