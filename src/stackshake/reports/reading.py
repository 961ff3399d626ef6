"""From a report to its reading."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.signatures import Sighting, fold, lookup
from stackshake.reports import machine, source
from stackshake.reports.advice import fitted
from stackshake.reports.choose import choose
from stackshake.reports.env_settings import find_settings
from stackshake.reports.environment_files import allowed_python, environment_only, without_hashes
from stackshake.reports.failing_or_working import Claim, weigh, worked_sections
from stackshake.reports.failures import name_failures
from stackshake.reports.fingerprint import find_clues
from stackshake.reports.infer import infer
from stackshake.reports.large_logs import Piece, excerpt_large_log
from stackshake.reports.launch import Unexported, command_after, find_unexported
from stackshake.reports.listings import Listing, find_listings
from stackshake.reports.mentions import Mention, find_mentions, misspelt_key
from stackshake.reports.model import SIDES, Reading, Version, VersionDisagreement
from stackshake.reports.next_steps import find_symptom, next_steps
from stackshake.reports.sides import Sides
from stackshake.reports.stated_packages import as_mentions, find_stated
from stackshake.reports.text import ReportText
from stackshake.reports.ties import settle
from stackshake.reports.tracebacks import blamed_packages, traceback_packages
from stackshake.reports.unplaced import find_unplaced
from stackshake.util.redact import redact
from stackshake.util.versions import agree

if TYPE_CHECKING:
    from stackshake.hangs.verdict import Verdict


def read_report(argument: str) -> Reading:
    """Read a file, standard input (`-`) or the argument itself."""
    reading = read_chunks(source.read_input(argument))
    if source.is_bare_word(argument) and not (reading.versions or reading.failures or "=" in argument):
        raise source.no_such_file(argument)
    return reading


def read_text(text: str) -> Reading:
    """Read `text` itself, even if a file has that name."""
    return read_chunks(text[start : start + source.CHUNK] for start in range(0, len(text), source.CHUNK))


def read_chunks(chunks: Iterable[str]) -> Reading:
    """Read a text that comes in pieces, as from `source.read_input`."""
    return _read(excerpt_large_log(without_hashes(chunks, source.CHUNK)))


def _read(pieces: Sequence[Piece]) -> Reading:
    whole = ReportText(pieces)
    text, foreign = environment_only(whole)
    named = find_stated(text, traceback_packages(whole))
    lower, sides = fold(text.body), Sides(text)
    good = worked_sections(text)
    claims = weigh(text, as_mentions(named, find_mentions(text)), good)
    placed = [
        (sides.of_claim(claim.mentions[0].start, claim.before, claim.after), mention)
        for claim in claims
        if claim.stance == "failed"
        for mention in claim.mentions
    ]
    paired = sides.paired or _both_described(text, placed)
    accelerator = machine.accelerator(lower, {mention.key for _, mention in placed})
    clues = find_clues(text)
    used = {name for name in ("vllm", "vllm_ascend") if re.search(name.replace("_", "[-_ ]"), lower)}

    date = max(re.findall(r"\b(202\d-[01]\d-[0-3]\d)[ T-]\d\d:\d\d", text.body), default="")

    read: dict[str, dict[str, Version]] = {}
    conflicts: list[VersionDisagreement] = []
    described = SIDES if paired else ("",)
    for side in described:
        own = {mention.key for role, mention in placed if role == side}
        mentions = [
            mention
            for role, mention in placed
            if not paired or role == side or (role is None and _fills_in(mention, own, side, placed))
        ]
        stated, disputed = choose(text, mentions)
        seen = [clue for clue in clues if not paired or sides.at(clue.offset) in (side, None)]
        settled = settle(stated, seen, accelerator)
        read[side], doubted = infer(settled, seen, accelerator, used, date)
        conflicts += [
            dispute for dispute in disputed if settled[dispute.key] == stated[dispute.key]
        ] + doubted
    roles = read if paired else {}
    versions = _joined(read["trainer"], read["server"]) if paired else read[""]

    unexported = list(find_unexported(whole))
    env = _settings(whole, sides if paired else None, unexported)
    dumps = _judged_dumps(pieces)
    in_dumps = []
    if dumps and dumps.answer == "hung" and dumps.failure:
        in_dumps.append(Sighting(id=dumps.failure, evidence=dumps.detail, fix=dumps.advice))
    failed = [mention for _, mention in placed]
    failures, notes = name_failures(whole, sides, roles, env, failed, unexported, in_dumps)
    if dumps and not in_dumps:
        notes.append(f"In the py-spy dumps, {dumps.detail}.")
    if accelerator == "ascend":  # where a healthy vLLM warns that its CUDA kernels do not load
        failures = tuple(
            failure for failure in failures if not (failure.weak and "vllm._C" in failure.evidence)
        )
    accelerator = accelerator or next(filter(None, (lookup(f.id).accelerator for f in failures)), None)
    if len(pieces) > 1:
        notes.append(
            "The log is large: its start and end were read whole, and the rest only around known patterns."
        )
    every_listing = [*find_listings(text), *(package.listing() for package in named)]
    listings = [
        (sides.at(listing.start) if paired else None, listing)
        for listing in every_listing
        if not any(start <= listing.start < end for start, end in good)
    ]
    main = _listings_of(listings, "trainer") or _listings_of(listings, "server")
    packages = _packages(main)
    unused = foreign | _unused(listings)
    read_values = [mention.value for claim in claims for mention in claim.mentions]
    read_values += (version for listing in every_listing for version in listing.packages.values())
    unplaced = find_unplaced(text, [*read_values, *(pin.partition("==")[2] for pin in unused)])
    if unplaced:
        notes.append(f"Not read, as it is not clear which package is meant: {', '.join(unplaced)}.")
    reading = Reading(
        accelerator=accelerator,
        arch=machine.arch(lower),
        chip=machine.chip(lower) if accelerator == "ascend" else None,
        versions=versions,
        roles=roles,
        env=env["server"] | env["trainer"],
        role_env=env if paired else {},
        worked=_worked(text, claims, versions),
        packages=packages,
        role_packages={side: _packages(_listings_of(listings, side)) for side in roles},
        skipped_packages=tuple(
            sorted({name for listing in main for name in listing.skipped} - set(packages))
        ),
        loose_packages=tuple(sorted({wanted for _, listing in listings for wanted in listing.loose})),
        unused_packages=unused,
        unplaced_versions=unplaced,
        allowed_python=allowed_python(text),
        full_freeze=any(listing.whole for listing in main),
        conflicts=tuple(dict.fromkeys(conflicts)),
        failures=failures,
        notes=tuple(notes),
        traceback_packages=traceback_packages(whole),
        blamed=_blamed(whole, packages),
        culprits=dumps.culprits if dumps and in_dumps else (),
    )
    reading = replace(reading, failures=tuple(fitted(failure, reading) for failure in failures))
    reading = replace(reading, symptom=find_symptom(whole, reading))
    return replace(reading, next=tuple(dict.fromkeys(next_steps(reading))))


def _judged_dumps(pieces: Sequence[Piece]) -> "Verdict | None":
    """What `hang` says of the py-spy dumps in a report, if it has any."""
    text = "\n".join(piece.text for piece in pieces)
    if not re.search(r"Thread\s\w+\s\((?:idle|active|gil)", text):
        return None
    # Few reports hold dumps, and the others need not pay for these imports.
    from stackshake.hangs.judgement import judge
    from stackshake.hangs.saved import read_dumps

    processes = read_dumps(redact(text))
    return judge(processes).verdicts[0] if processes else None


def _blamed(text: ReportText, packages: Mapping[str, str]) -> dict[str, Version]:
    blamed = {}
    for name in blamed_packages(text, packages):
        key, version = name.replace("-", "_"), packages[name]
        stated = re.search(rf"{name.replace('-', '[-_. ]')}\D{{1,100}}{re.escape(version)}", text.body, re.I)
        if key not in COMPONENTS:
            evidence = text.quote(*stated.span()) if stated else "a package list"
            blamed[key] = Version(value=version, origin="stated", evidence=evidence)
    return blamed


def _both_described(text: ReportText, placed: Sequence[tuple[str | None, Mention]]) -> bool:
    """Each side is given versions in words. Prefixes do not count: one vLLM prints both kinds."""
    server, trainer = (
        {mention.key for role, mention in placed if role == side and not text.prefix(mention.start)}
        for side in SIDES
    )
    # "My server" is often just a machine, and "training" what it does.
    return bool(server & trainer or (server and trainer and re.search("trainer|训练[端侧]", text.body, re.I)))


def _fills_in(
    mention: Mention, own: set[str], side: str, placed: Sequence[tuple[str | None, Mention]]
) -> bool:
    """A version given for neither side holds for each, unless that side has one that disagrees."""
    return mention.key not in own or any(
        role == side and other.key == mention.key and agree(other.value, mention.value)
        for role, other in placed
    )


def _joined(trainer: Mapping[str, Version], server: Mapping[str, Version]) -> dict[str, Version]:
    joined = {}
    for key in COMPONENTS:
        if seen := [side[key] for side in (trainer, server) if key in side]:
            joined[key] = min(
                seen, key=lambda version: (version.origin != "stated", _vagueness(version, seen))
            )
    return joined


def _vagueness(version: Version, seen: Sequence[Version]) -> bool:
    """Whether this guess is only a looser form of the other side's."""
    return version.origin == "inferred" and any(
        other.value in (version.value, *version.candidates)
        and len(other.candidates) < len(version.candidates)
        for other in seen
    )


def _worked(text: ReportText, claims: Sequence[Claim], versions: Mapping[str, Version]) -> dict[str, str]:
    good, _ = choose(
        text, [mention for claim in claims if claim.stance == "worked" for mention in claim.mentions]
    )
    failed = {key: version.value for key, version in versions.items() if version.origin == "stated"}
    return {key: version.value for key, version in good.items() if failed.get(key) != version.value}


def _settings(
    text: ReportText, sides: Sides | None, unexported: Sequence[Unexported]
) -> dict[str, dict[str, str]]:
    env: dict[str, dict[str, str]] = {side: {} for side in SIDES}
    for setting in find_settings(text):
        if any(line.certain and line.start <= setting.offset < line.end for line in unexported):
            continue
        role = sides and (command_after(text, setting.offset) or sides.at(setting.offset))
        for side in SIDES:
            if role == side:
                env[side][setting.name] = setting.value
            elif not role:
                env[side].setdefault(setting.name, setting.value)
    return env


def _listings_of(listings: Sequence[tuple[str | None, Listing]], side: str) -> list[Listing]:
    own = [listing for role, listing in listings if role == side]
    return own + [listing for role, listing in listings if role is None]


def _unused(listings: Sequence[tuple[str | None, Listing]]) -> dict[str, str]:
    """The pins that neither side takes."""
    taken = [_packages(_listings_of(listings, side)) for side in SIDES]
    unused = {}
    for _, listing in listings:
        others = {
            f"{name}=={version}": "another version is stated too"
            for name, version in listing.packages.items()
        }
        for pin, why in (others | listing.left_out).items():
            name, _, version = pin.partition("==")
            if not any(name in packages and agree(packages[name], version) for packages in taken):
                unused[pin] = why
    return unused


def _packages(listings: Sequence[Listing]) -> dict[str, str]:
    packages: dict[str, str] = {}
    for listing in sorted(listings, key=lambda listing: not listing.whole):
        packages |= {name: version for name, version in listing.packages.items() if name not in packages}
    return {name: packages[name] for name in sorted(packages) if not misspelt_key(name)}
