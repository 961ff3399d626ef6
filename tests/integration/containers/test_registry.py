"""A real registry with a password. Each stand-in stack is recorded as `fail`."""

import json
import re

import pytest

from registry import PASSWORD, USER
from stand_ins import write

pytestmark = pytest.mark.docker


def push(project, *arguments):
    return project.run(*arguments, command="push")


def assert_no_login_in(project, registry, *runs):
    stored = json.loads((registry.folder / "client/config.json").read_text())["auths"][registry.host]["auth"]
    files = [path.read_text() for path in project.results.glob("*.json")]
    everything = json.dumps([files, [(done.stdout, done.stderr) for done in runs]])
    assert "sesame" not in everything and stored not in everything


def test_the_probed_image_is_pushed_removed_pulled_by_digest_and_probed(project, registry, base):
    images, target = project.engine.client.images, f"{registry.host}/team/train"
    project.add_torch("2.8.0")
    project.write(f"[{{name: a, base: '{base}', torch: 2.8.0}}]")
    side = project.run().cells["a"]["sides"]["stack"]
    probed = images.get(side["image_name"])
    assert probed.id == side["image"]
    before = {image["Id"]: image["RepoTags"] for image in project.engine.client.api.images(all=True)}

    refused = push(project, "a", target)
    assert (refused.code, refused.stdout) == (1, "") and "verdict is fail" in refused.stderr
    assert "team/train" not in registry.get("_catalog")["repositories"]

    pushed = push(project, "a", f"{target}:v1", "--force")
    assert pushed.code == 0 and re.fullmatch(rf"{target}@sha256:[0-9a-f]{{64}}\n", pushed.stdout), (
        pushed.stderr
    )
    reference, config = pushed.stdout.strip(), registry.config_of(pushed.stdout.strip())
    labels = config["config"]["Labels"]
    assert config["rootfs"]["diff_ids"] == probed.attrs["RootFS"]["Layers"]
    assert [labels[f"org.stackshake.{key}"] for key in ("lock", "verdict", "image")] == [
        side["lock"],
        "fail",
        probed.id,
    ]
    assert registry.get("team/train/tags/list")["tags"] == ["v1"]
    assert {image["Id"]: image["RepoTags"] for image in project.engine.client.api.images(all=True)} == before

    # Neither another image under its name, nor a new build, is taken for it.
    probed.tag("shake-test/kept", "1")
    images.get(base).tag(*side["image_name"].split(":"))
    renamed = push(project, "a", target, "--force")
    assert renamed.code == 3 and "is no longer the image in which a was probed" in renamed.stderr
    images.remove(side["image_name"])
    images.remove("shake-test/kept:1")
    gone = push(project, "a", target, "--force")
    assert gone.code == 3 and "does not have" in gone.stderr

    project.write(f"[{{name: shipped, image: '{reference}'}}]")
    again = project.run()
    cell = again.cells["shipped"]
    assert (cell["versions"]["torch"], cell["sides"]["stack"]["image_name"]) == ("2.8.0", reference)
    images.remove(reference)

    # A result that names a digest can be pushed from an engine that lacks the image.
    onward = push(project, "shipped", f"{registry.host}/team/onward", "--force")
    assert registry.config_of(onward.stdout.strip())["rootfs"] == config["rootfs"]
    assert not [image for image in images.list() if reference in (image.attrs["RepoDigests"] or ())]
    assert_no_login_in(project, registry, refused, pushed, again, onward)


def test_a_base_comes_from_the_registry_by_a_helpers_login_and_a_refusal_is_told(project, registry, base):
    """The engine has a bootstrapped base for this Python, which must not win once the mirror gives one."""
    client, name = project.engine.client, f"{registry.host}/hub/library/python:3.10-bookworm"
    client.images.get(base).tag(name)
    assert "error" not in client.images.push(name, auth_config=registry.login)
    client.images.remove(name)
    helpers = {registry.host: "tests", "registry.example": "absent"}
    write(project.folder / "docker/config.json", json.dumps({"credHelpers": helpers, "credsStore": "absent"}))
    project.env |= {
        "STACKSHAKE_REGISTRY": f"{registry.host}/hub",
        "DOCKER_CONFIG": str(project.folder / "docker"),
    }
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"

    refused = project.run("--python", "3.10", command="base")
    assert refused.stdout == "stackshake-base:py3.10\n"
    assert f"cannot pull {name}" in refused.stderr and "docker-credential-tests" in refused.stderr

    login = json.dumps({"Username": USER, "Secret": PASSWORD})
    write(project.folder / "bin/docker-credential-tests", f"#!/bin/sh\necho '{login}'\n").chmod(0o755)
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.8.0}]")
    tight = project.run("--disk-budget", "20MB")
    assert "the disk is too full for a" in tight.stderr  # for the base counts
    done = project.run()
    cell = done.cells["a"]
    assert (cell["sides"]["stack"]["base"], cell["versions"]["torch"]) == (name, "2.8.0")
    assert_no_login_in(project, registry, refused, tight, done)
    client.images.remove(cell["sides"]["stack"]["image_name"])
    client.images.remove(name)
