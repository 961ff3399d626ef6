"""A container's settings, from the terms of Docker's API into those of Podman's own.

Podman's compatible API would take them as they are, but that of 4.3 drops every request for cards.
"""

from collections.abc import Mapping
from typing import Any

from stackshake.errors import RunnerError

_UNLIMITED = 2**64 - 1
_TRANSLATED = {
    *("NetworkMode", "IpcMode", "PidMode", "ShmSize", "Init", "SecurityOpt", "LogConfig"),
    *("Mounts", "Devices", "DeviceRequests", "CapAdd", "Ulimits"),
}


def spec_of(name: str | None, config: Mapping[str, Any], rootless: bool) -> dict[str, Any]:
    """The body of Podman's request to create a container, for the body of Docker's."""
    host = config["HostConfig"] or {}
    if unknown := sorted(key for key, value in host.items() if value and key not in _TRANSLATED):
        raise RunnerError(f"the podman runtime cannot give a container {', '.join(unknown)}")
    devices, security = _devices(host), host.get("SecurityOpt") or ()
    mounts = host.get("Mounts") or ()
    spec = {
        "name": name,
        "image": config["Image"],
        "entrypoint": config["Entrypoint"],
        "command": config["Cmd"],
        "env": dict(item.split("=", 1) for item in config["Env"] or ()),
        "labels": config["Labels"],
        "hostname": config["Hostname"],
        "user": config["User"],
        "work_dir": config["WorkingDir"],
        "stdin": config["OpenStdin"],
        "terminal": config["Tty"],
        "healthconfig": config["Healthcheck"],
        # Whatever containers.conf says, nothing of the host's environment reaches a stack.
        "env_host": False,
        "httpproxy": False,
        "privileged": False,
        "systemd": "false",
        "sdnotifyMode": "ignore",
        "no_new_privileges": "no-new-privileges" in security,
        # SELinux would keep a container from the cards and from the host's files.
        "selinux_opts": ["disable"] if devices or mounts or "label=disable" in security else None,
        "cap_add": host.get("CapAdd"),
        "r_limits": [
            {"type": limit["Name"], "soft": limit["Soft"] & _UNLIMITED, "hard": limit["Hard"] & _UNLIMITED}
            for limit in host.get("Ulimits") or ()
        ],
        "devices": [{"path": device} for device in devices],
        # Without root, a user has the cards through a group, which crun then keeps.
        "annotations": {"run.oci.keep_original_groups": "1"} if devices and rootless else None,
        "mounts": [
            {
                "type": "bind",
                "source": mount["Source"],
                "destination": mount["Target"],
                "options": ["rbind", "ro" if mount.get("ReadOnly") else "rw"],
            }
            for mount in mounts
            if mount["Type"] == "bind"
        ],
        "volumes": [{"Dest": mount["Target"]} for mount in mounts if mount["Type"] == "volume"],
        "shm_size": host.get("ShmSize"),
        "ipcns": _namespace(host.get("IpcMode") or "private"),
        "pidns": _namespace(host.get("PidMode") or "private"),
        "init": bool(host.get("Init")) and not host.get("PidMode"),  # the other container's init serves both
        "log_configuration": {"driver": host["LogConfig"]["Type"]} if host.get("LogConfig") else None,
        **_network(host.get("NetworkMode", "default"), config["NetworkingConfig"] or {}),
    }
    return {key: value for key, value in spec.items() if value is not None}


def _devices(host: Mapping[str, Any]) -> list[str]:
    """Device files, and cards by their CDI names."""
    devices = [
        "{PathOnHost}:{PathInContainer}:{CgroupPermissions}".format(**node)
        for node in host.get("Devices") or ()
    ]
    for request in host.get("DeviceRequests") or ():
        if request["Driver"] != "cdi":
            raise RunnerError("Podman gives devices only by their CDI names, and these have none")
        devices += request["DeviceIDs"]
    return devices


def _namespace(mode: str) -> dict[str, str]:
    kind, _, other = mode.partition(":")
    return {"nsmode": kind, "value": other}


def _network(mode: str, networking: Mapping[str, Any]) -> dict[str, Any]:
    if mode == "host" or mode.startswith("container:"):  # as in Docker, the host name comes with it
        return {"netns": _namespace(mode), "utsns": _namespace(mode)}
    if mode in ("none", "default"):
        return {"netns": _namespace(mode)}
    aliases = networking.get("EndpointsConfig", {}).get(mode, {}).get("Aliases")
    return {"netns": _namespace("bridge"), "Networks": {mode: {"aliases": aliases}}}
