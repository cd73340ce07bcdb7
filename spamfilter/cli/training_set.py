"""The examples of one `train` command, with conflicting labels resolved."""

import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import IO
lazy import tempfile

from spamfilter.bulk.jobs import ProcessedMessage
from spamfilter.mailboxes.addresses import is_imap, split_address
from spamfilter.mailboxes.folder_roles import assign_roles
from spamfilter.model.records import Record
from spamfilter.model.training import MAX_CORRECTIONS
from spamfilter.verdict import Label

type TrainingExample = ProcessedMessage[Record]
# The source, position, label and folder of an example.
type _Origin = tuple[str, int, Label | None, str]

# More examples than this are kept in a temporary file.
_MAX_IN_MEMORY = 1000


class TrainingSet:
    """All examples are read before any is learned, as the last may conflict with the first.

    Thunderbird keeps a moved message's old copy, and nothing tells which of the two is stale. So
    one that comes under both labels is excluded, unless `_resolve_label` finds the user's choice.
    `named` are the paths that were given with --ham or --spam.
    """

    def __init__(self, examples: Iterable[TrainingExample], named: Sequence[str]) -> None:
        self._named = set(named)
        self._file: IO[bytes] | None = None
        self._last_chunk: Sequence[TrainingExample] = ()
        self._stored_chunk_count = 0
        # The number of examples by label and folder.
        self.counts: Counter[tuple[Label | None, str]] = Counter()
        sources: dict[str, str] = {}
        identities: dict[Label | None, set[bytes]] = {"ham": set(), "spam": set()}
        for chunk in batched(examples, _MAX_IN_MEMORY, strict=False):
            self._store(chunk)
            self.counts.update((example.label, example.folder) for example in chunk)
            for example in chunk:
                sources[example.folder] = example.source
                identities[example.label].add(example.result.identity)
        sizes = {path: self.counts["ham", path] + self.counts["spam", path] for path in sources}
        paths = {path for path in sources.keys() & named if _names_messages(path, sources[path])}
        self._correction_paths = _find_correction_paths(sizes, paths)
        self._single_paths = {path for path in self._correction_paths if sizes[path] == 1}
        conflicts, duplicates = identities["ham"] & identities["spam"], defaultdict(list)
        for origin, record in self._read_all() if conflicts else ():
            if record.identity in conflicts:
                duplicates[record.identity].append(ProcessedMessage(*origin, record))
        self._labels = {key: self._resolve_label(copies) for key, copies in duplicates.items()}
        for identity, copies in duplicates.items():
            label = self._labels[identity]
            self.counts -= Counter((c.label, c.folder) for c in copies if c.label != label)
        self.conflict_count = sum(label is None for label in self._labels.values())

    def iter_records(self, *, corrections: bool) -> Iterator[Record]:
        """Yield the records that the user named to correct a verdict, or else the others."""
        paths, labels = self._correction_paths, self._labels
        for (_, _, label, folder), record in self._read_all() if paths or not corrections else ():
            if (folder in paths) == corrections and labels.get(record.identity, label) == label:
                yield record

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _resolve_label(self, copies: list[TrainingExample]) -> str | None:
        """Return the label of a message that came under both, if one of them wins.

        Where one copy was reached twice, as by `--ham Mail --spam Mail/Ads`, the longer path wins.
        Among different copies, one that the user named alone does.
        """
        by_location = defaultdict(list)
        for copy in copies:
            by_location[_normalize_path(copy.source), copy.position].append(copy)
        candidates = []
        for same in by_location.values():
            specificity = max(map(self._get_specificity, same))
            candidates += [copy for copy in same if self._get_specificity(copy) == specificity]
        named_alone = [copy for copy in candidates if copy.folder in self._single_paths]
        labels = {copy.label for copy in named_alone or candidates}
        return labels.pop() if len(labels) == 1 else None

    def _get_specificity(self, copy: TrainingExample) -> int:
        return len(_normalize_path(copy.folder)) if copy.folder in self._named else 0

    def _store(self, chunk: Sequence[TrainingExample]) -> None:
        if self._last_chunk:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            # Plain tuples pickle several times as fast as named ones.
            pickle.dump([(e[:4], tuple(e.result)) for e in self._last_chunk], self._file)
            self._stored_chunk_count += 1
        self._last_chunk = chunk

    def _read_all(self) -> Iterator[tuple[_Origin, Record]]:
        if self._file:
            self._file.seek(0)
            for _ in range(self._stored_chunk_count):
                for origin, fields in pickle.load(self._file):
                    yield origin, Record._make(fields)
        yield from ((example[:4], example.result) for example in self._last_chunk)


def _find_correction_paths(sizes: dict[str, int], paths: set[str]) -> set[str]:
    """Return the `paths` of corrections: a few messages, or beside more mail a few single ones."""
    if len(paths) == len(sizes) and sum(sizes.values()) <= MAX_CORRECTIONS:
        return paths
    single = {path for path in paths if sizes[path] == 1}
    return single if len(single) <= MAX_CORRECTIONS else set()


def _names_messages(path: str, source: str) -> bool:
    """Whether `path`, which yielded a message from `source`, is no mail folder or archive."""
    if is_imap(path):
        return split_address(path)[1] is not None
    if os.path.isdir(path) or source.startswith(f"{path}/"):
        return False
    # A mail client's own mbox file, such as Thunderbird's Junk, is one of its folders.
    name = os.path.basename(path)
    return "." in name or assign_roles([name])[name] not in ("inbox", "junk", "sent")


def _normalize_path(path: str) -> str:
    return path if is_imap(path) else os.path.realpath(path)
