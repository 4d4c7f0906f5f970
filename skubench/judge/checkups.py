"""A fleet's nodes as `doctor --json` shows them."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from skubench.errors import InputError
from skubench.judge.diagnosis.checkup import Checkup, check_up, unmeasured
from skubench.judge.nodes import Digest, Node, finding, node_of
from skubench.judge.verdict import worst
from skubench.readers.documents import Documents, parse
from skubench.readers.lines import Cleaner, blocks
from skubench.skus import Sku, with_network
from skubench.system.description import System
from skubench.text import files

CHECKUP_FILE = "doctor.json"  # the one name that is looked for within a run's folder
_NO_HOST = ("doctor", "checkup", "health")


def named_alike(checkups: Sequence[Path], others: Iterable[Path]) -> list[Path]:
    """Those of `others` that a `doctor` left as it hung or crashed: empty, or named like the good ones."""

    def shape(path: Path) -> str:
        return re.sub("[0-9]+", "0", path.name)

    shapes, endings = set(map(shape, checkups)), {path.suffix for path in checkups}
    return [p for p in others if shape(p) in shapes or (p.suffix in endings and not p.stat().st_size)]


def _documents(path: Path) -> Iterator[str]:
    """srun and pdsh put many nodes' output in one file, with a label on each line."""
    cleaner, documents = Cleaner([re.compile(r"^\s*\{")]), Documents()
    lines = [line for block in blocks(path) for line in cleaner.lines(block)]
    for label, _, line in (*lines, *cleaner.rest()):
        yield from documents.feed(label, line)
    yield from documents.rest()


def _load(path: Path) -> Iterator[Checkup | str]:
    """Each checkup in a file, or what is wrong with it."""
    try:
        files.check_size(path, files.MAX_JSON_BYTES)
        try:
            yield msgspec.json.decode(path.read_bytes(), type=Checkup)
            return
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            texts = list(_documents(path))
    except (InputError, OSError) as error:
        yield str(error)
        return
    if not texts:
        yield f"{path} holds no output of `doctor --json`."
    for text in texts:
        try:
            yield from (msgspec.convert(document, Checkup) for document in parse(text))
        except (ValueError, msgspec.ValidationError) as error:
            yield f"The output of `doctor --json` in {path} cannot be read: {error}."


def _held_against(saved: Checkup, system: System, sku: Sku) -> Checkup:
    """What was found with no SKU, such as a kernel that does not run, holds for every SKU."""
    again = check_up(unmeasured(system, saved.tool, saved.started), sku)
    if len({saved.sku, sku.name} - {"generic"}) > 1:
        return again
    known = {(each.code, each.device) for each in again.findings}
    kept = [each for each in saved.findings if (each.code, each.device) not in known]
    word = worst([again.verdict, saved.verdict])
    return replace(again, verdict=word, findings=again.findings + kept, reasons=again.reasons + saved.reasons)


def _digest(checkup: Checkup, path: Path, label: str, sku: Sku | None) -> Digest:
    system = checkup.system or System(hostname="", devices=[])
    uuids = frozenset(device.uuid for device in system.devices if device.uuid)
    # Two healthy nodes may give the same answer, unless it names them.
    facts = sorted(uuids) or checkup.hostname or str(path), checkup.started, checkup.verdict, checkup.findings
    if sku and checkup.system:
        checkup = _held_against(checkup, checkup.system, sku)
    findings = list(checkup.findings)
    if checkup.verdict == "incomplete":
        reasons = " ".join(dict.fromkeys(checkup.reasons))
        findings.append(finding("node_incomplete", "warn", reasons, "Run `doctor` on this node again."))
    host = checkup.hostname or label
    node = node_of(system, host, checkup.verdict, findings, path, checkup.sku, checkup.started)
    return Digest(
        node,
        joint="," in host,
        uuids=uuids,
        names=[label, host],
        fingerprint=hashlib.sha256(msgspec.msgpack.encode(facts)).digest(),
    )


def read_checkups(paths: Sequence[Path], sku: Sku | None, network: str | None) -> list[Digest]:
    """A checkup that names no host is called after its file, or after its folder if the files are alike."""
    if sku or network:
        sku = with_network(sku or Sku(), network)
    stems, digests = Counter(path.stem for path in paths), []
    for path in paths:
        by_folder = stems[path.stem] > 1 or path.stem in _NO_HOST
        label = path.absolute().parent.name if by_folder else path.stem
        for each in _load(path):
            if isinstance(each, Checkup):
                digests.append(_digest(each, path, label, sku))
                continue
            problem = finding("unreadable", "warn", each, "Run `doctor --json` on this node again.", "user")
            node = Node(hostname=label, verdict="incomplete", findings=[problem], path=str(path))
            digests.append(Digest(node, readable=False, names=[label]))
    return digests
