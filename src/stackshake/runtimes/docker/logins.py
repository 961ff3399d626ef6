"""A registry's login, from the user's Docker configuration. Only that registry's helper is ever asked."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field

from docker import auth
from docker.errors import DockerException

from stackshake.util.redact import redact

_HELPER_DEADLINE = 60


@dataclass(frozen=True)
class Login:
    """What the engine is given for one pull or push. Without `fields`, it goes anonymously."""

    fields: Mapping[str, str] = field(default_factory=dict, repr=False)
    trouble: str = ""  # why a helper gave nothing

    def explained(self, refusal: str) -> str:
        """A registry's refusal, which may repeat what it was sent, and what went wrong with the login."""
        secrets = [self.fields.get(key) or "" for key in ("password", "IdentityToken")]
        return "; ".join(filter(None, [redact(refusal, secrets), self.trouble]))


def registry_of(reference: str) -> str:
    return str(auth.resolve_index_name(auth.split_repo_name(reference)[0]))


def login_for(reference: str) -> Login:
    """The login for the registry of an image's name."""
    registry = registry_of(reference)
    try:
        config = auth.load_config()
        helper = config.get_credential_store(registry)
        stored = auth.AuthConfig({"auths": config.auths}).resolve_authconfig(registry) or {}
    except (DockerException, ValueError, AttributeError, TypeError):
        return Login(trouble="the logins in Docker's config.json cannot be read")
    asked = _ask(helper, auth.INDEX_URL if registry == auth.INDEX_NAME else registry) if helper else Login()
    return asked if asked.fields else Login(stored, asked.trouble)


def _ask(helper: str, server: str) -> Login:
    # What a helper prints may hold the secret, so none of it is passed on.
    program = f"docker-credential-{helper}"
    try:
        done = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_DEADLINE
        )
        if done.returncode and b"credentials not found" in done.stdout.lower():
            return Login()
        done.check_returncode()
        answer = json.loads(done.stdout)
        user, secret = answer["Username"], answer["Secret"]
    except OSError as error:
        why = f"cannot be started ({error.strerror})"
    except subprocess.TimeoutExpired:
        why = f"gives no answer within {_HELPER_DEADLINE} s"
    except subprocess.CalledProcessError as error:
        why = f"exits with {error.returncode} for {server}"
    except (ValueError, KeyError, TypeError):
        why = f"gives no login for {server}"
    else:
        own = (
            {"IdentityToken": secret}
            if user == auth.TOKEN_USERNAME
            else {"username": user, "password": secret}
        )
        return Login({**own, "serveraddress": server} if secret else {})
    return Login(trouble=f"the helper {program}, which Docker's config.json names, {why}")
