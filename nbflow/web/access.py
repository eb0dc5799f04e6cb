"""Which tokens, hosts and origins the page accepts."""

import hmac
import ipaddress
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from urllib.parse import unquote, urlsplit

from nbflow.model.errors import NbflowError

OWNER_VARIABLE, VIEWER_VARIABLE = "NBFLOW_TOKEN", "NBFLOW_VIEWER_TOKEN"
SHORTEST_TOKEN = 16


class Role(StrEnum):
    OWNER = "owner"  # starts, cancels and resumes runs, and reads API replies
    VIEWER = "viewer"  # changes nothing


@dataclass(frozen=True)
class Access:
    tokens: Mapping[Role, str] = field(repr=False)
    host: str = "127.0.0.1"  # what the server listens on
    public_url: str = ""

    @classmethod
    def configure(cls, variables: Mapping[str, str], *, host: str, public_url: str) -> "Access":
        """Reads the tokens. The owner's is made up if it is not set, and no viewer gets in unless theirs is set."""
        owner = variables.get(OWNER_VARIABLE, "").strip() or secrets.token_hex(24)
        viewer = variables.get(VIEWER_VARIABLE, "").strip()
        if owner == viewer:
            raise NbflowError(f"{VIEWER_VARIABLE} equals {OWNER_VARIABLE}, so viewers could start runs. Change one.")
        if viewer or public_url or not _is_loopback(host):
            for name, token in ((OWNER_VARIABLE, owner), (VIEWER_VARIABLE, viewer)):
                if 0 < len(token) < SHORTEST_TOKEN:
                    raise NbflowError(
                        f"{name} has {len(token)} characters, and a shared page needs {SHORTEST_TOKEN} or more."
                        " `openssl rand -hex 24` makes a token."
                    )
        return cls({Role.OWNER: owner, Role.VIEWER: viewer} if viewer else {Role.OWNER: owner}, host, public_url)

    @property
    def prefix(self) -> str:
        return urlsplit(self.public_url).path

    def role_of_token(self, given: str) -> Role | None:
        """The role of a token as it is pasted: perhaps with spaces, or in the address that the server printed."""
        in_address = re.search(r"[?&]token=([^&#\s]+)", given)
        return _match(given.strip(), self.tokens) or (in_address and _match(unquote(in_address[1]), self.tokens))

    def role_of_cookie(self, given: str) -> Role | None:
        return _match(given, {role: self.cookie(role) for role in self.tokens})

    def cookie(self, role: Role) -> str:
        return hmac.new(self.tokens[role].encode(), b"cookie", "sha256").hexdigest()

    def allows_host(self, host_header: str) -> bool:
        """Checks a Host header, with any port so that a tunnel works. An unknown name could be DNS rebinding."""
        name = _hostname(host_header)
        return self._is_direct(name) or name == urlsplit(self.public_url).hostname

    def allows_origin(self, origin: str, host_header: str) -> bool:
        if self.public_url and origin == self.public_url.removesuffix(self.prefix):
            return True
        return self._is_direct(_hostname(host_header)) and origin == f"http://{host_header}"

    def _is_direct(self, name: str) -> bool:
        """Whether a host's name is one that reaches the server without the proxy."""
        if name == self.host.lower() or _is_loopback(name):
            return True
        return not _is_loopback(self.host) and _ip_address(name) is not None


def _match(given: str, expected: Mapping[Role, str]) -> Role | None:
    return next((role for role, text in expected.items() if hmac.compare_digest(given.encode(), text.encode())), None)


def _hostname(host_header: str) -> str:
    return re.sub(r":\d{1,5}$", "", host_header).strip("[]").lower()


def _ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None


def _is_loopback(name: str) -> bool:
    address = _ip_address(name)
    return address.is_loopback if address else name.lower() == "localhost"
