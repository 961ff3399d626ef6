"""The user's kubectl, held to one context and one namespace."""

import json
import os
import shutil
from collections.abc import Sequence

from stackshake.errors import InputError, RunnerError
from stackshake.runtimes.command import run_briefly
from stackshake.util.text import did_you_mean, line

_PATIENCE = 60


class Refusal(RunnerError):
    """kubectl has failed. `reason` is what it said."""

    def __init__(self, verb: str, said: str) -> None:
        self.reason = line(" ".join(said.split())[-600:], 600)
        super().__init__(f"kubectl {verb} fails: {self.reason}")


class Kubectl:
    """Commands for the cluster that was current at the start, whatever the user switches to later."""

    def __init__(self, context: str | None, namespace: str | None) -> None:
        if not shutil.which("kubectl"):
            raise RunnerError("the runtime kubernetes needs the program kubectl on the PATH")
        self.env = dict(os.environ)
        self._options: list[str] = []
        try:
            config = json.loads(self.run("config", "view", "--output=json"))
        except ValueError:
            raise RunnerError("`kubectl config view --output=json` prints no JSON") from None
        contexts = {entry["name"]: entry["context"] for entry in config.get("contexts") or ()}
        if context and context not in contexts:
            hint = did_you_mean(context, contexts) if contexts else ""
            raise InputError(f"--set context: kubectl has no context {context!r}{hint}")
        if (context := context or config.get("current-context")) in contexts:
            servers = {
                entry["name"]: entry["cluster"].get("server") for entry in config.get("clusters") or ()
            }
            self.server = servers.get(contexts[context].get("cluster"))
            namespace = namespace or contexts[context].get("namespace") or "default"
            self._options.append(f"--context={context}")
        else:  # inside a pod, kubectl takes that pod's account
            self.server = self.env.get("KUBERNETES_SERVICE_HOST")
        if not self.server:
            raise RunnerError("kubectl knows no cluster; set KUBECONFIG, or name one with --set context=NAME")
        self.namespace = namespace
        if namespace:
            self._options.append(f"--namespace={namespace}")

    def command(self, *arguments: str) -> list[str]:
        return ["kubectl", *self._options, *arguments]

    def run(self, *arguments: str, given: str = "", holds: Sequence[int] = ()) -> str:
        """A command's output. It reads `given`, and keeps the descriptors in `holds` open until it ends."""
        done = run_briefly(self.command(*arguments), self.env, _PATIENCE, given, holds)
        if done.returncode:
            raise Refusal(arguments[0], done.stderr)
        return done.stdout
