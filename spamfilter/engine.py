"""`FilterEngine`: classifying and training on one model, for every command and the public API."""

import itertools
import os
import time
import warnings
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import batched
from typing import Any, NamedTuple, Self

from spamfilter.config import Config, get_model_location, load_config
from spamfilter.errors import ConfigError, ModelError, ModelUnavailableError, NoModelError
from spamfilter.extraction import (
    TokenizedMessage,
    get_tokenizer,
    tokenize_messages,
)
from spamfilter.model.cache import ModelCache
from spamfilter.model.scoring import Explanation, Model
from spamfilter.model.state import State
from spamfilter.model.stores import open_store, redact_location
from spamfilter.model.stores.base import Store, Update
from spamfilter.pipeline import (
    BatchClassifier,
    Classifier,
    create_records,
    get_required_keys,
    get_tokenizing_options,
)
from spamfilter.tokens.lines import split_tokens
from spamfilter.tokens.settings import TokenSettings, resolve_settings
from spamfilter.verdict import LABELS, Label, StoredLabel, Verdict
lazy from spamfilter.mail.identity import compute_identity
lazy from spamfilter.model.personal import UserModels, merge_models, normalize_user_name
lazy from spamfilter.model.records import Record
lazy from spamfilter.model.training import Training, TrainingReport
lazy from spamfilter.policy.campaigns import save_reports
lazy from spamfilter.policy.sent import SentFact, build_sent_entries
lazy from spamfilter.tokens.tokenizer import Tokenizer, is_word

# The number of messages that share one read of the store.
BATCH_SIZE = 250
# Past this many messages in one call, loading NumPy and the full model pays.
MIN_BULK_MESSAGES = 1000
# Entries that name the delivered digests. These quote spam, so they are never trained on.
DIGEST_PREFIX = "feedback:digest:"


class ModelInfo(NamedTuple):
    """`ham` and `spam` count stored messages, of which `doubted` are excluded as mislabelled.

    `shortfall` is "" once training suffices.
    """

    location: str
    format_version: int
    ham: int
    spam: int
    vocabulary: int
    shortfall: str
    imbalance: str
    settings: TokenSettings
    changed_at: float
    doubted: int


class PreparedMessage(NamedTuple):
    raw: bytes
    settings: TokenSettings
    message: TokenizedMessage


class FilterEngine:
    """A filter over one model or, for a `user`, over their personal model plus the shared one.

    `bytes` are mail, and a `str` is a plain text. Each call sees the training done before it, by
    any process. Use one instance for each thread.
    """

    _unsaved_entries: dict[str, bytes]
    _last_options: tuple[TokenSettings, bool] | None

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        config: Config | None = None,
        user: str | None = None,
    ) -> None:
        self.config = config or load_config()
        self._location = get_model_location(model, self.config)
        self._open_models(open_store(self._location))
        self.user = "" if user is None else self._validate_user(user)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Any, ...]:
        """A pickle contains all of an in-memory model, and only the location of any other."""
        self.close()
        return self.config, self._location, self.user, self._shared.store

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.config, self._location, self.user, store = state
        self._open_models(store)

    def close(self) -> None:
        self._shared.store.close()
        if self.user_models:
            self.user_models.close()

    def for_user(self, user: str) -> Self:
        """Return this filter for `user`. The two share their connections, so close just one."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), user=self._validate_user(user), _unsaved_entries={})
        if not self._last_options and (shared := self._shared.find_model()):
            self._last_options = get_tokenizing_options(shared.state)
        other._last_options = self._last_options and (self._last_options[0], True)
        return other

    @property
    def location(self) -> str:
        """The location of the model that training changes."""
        if self.user and self.user_models:
            return self.user_models.get_location(self.user)
        return self._location

    @property
    def store(self) -> Store:
        """The store of the model that training changes."""
        return self.get_cache().store

    def get_cache(self) -> ModelCache:
        if self.user and self.user_models:
            return self.user_models.open(self.user)
        return self._shared

    def list_users(self) -> list[str]:
        """Return the users who have a personal model."""
        return self.user_models.list_users() if self.user_models else []

    def check_locations(self) -> None:
        """Raise ConfigError if hosts that share the model would not share personal models."""
        if "://" in self._location and "://" not in (self.config.user_models or "://"):
            raise ConfigError(
                f"model is in Redis but user_models is the directory {self.config.user_models}, so "
                "hosts would disagree; run `spamfilter model export FILE`, set user_models to "
                "the model's URL, and run `spamfilter model import --replace FILE`"
            )

    def classify(self, raw: bytes | str) -> Verdict:
        return next(self.classify_many([raw]))

    def classify_many(self, raws: Iterable[bytes | str]) -> Iterator[Verdict]:
        stream = iter(raws)
        head = itertools.islice(stream, MIN_BULK_MESSAGES)
        for classifier, message in self._tokenize_for_model(head):
            yield classifier.classify(message)
        batch_classifier = None
        for batch in batched(stream, BATCH_SIZE):
            batch_classifier = batch_classifier or BatchClassifier(self.load_classifier())
            yield from batch_classifier.classify_many(batch)

    def prepare_many(self, raws: Sequence[bytes]) -> list[PreparedMessage]:
        """Parse `raws` in one call, for `classify_prepared` of any users."""
        shared = self._shared.find_model()
        settings = shared.state.settings if shared else resolve_settings(self.config.tokens)
        messages = tokenize_messages(raws, settings)
        return list(map(PreparedMessage, raws, itertools.repeat(settings), messages))

    def classify_prepared(self, prepared: PreparedMessage) -> Verdict:
        classifier = self._create_classifier(*get_required_keys([prepared.message], self.config))
        if classifier.model.state.settings != prepared.settings:
            return self.classify(prepared.raw)
        return classifier.classify(prepared.message)

    def classify_tokenized(self, message: TokenizedMessage) -> Verdict:
        return self._create_classifier(*get_required_keys([message], self.config)).classify(message)

    def explain(self, raw: bytes | str) -> Explanation:
        return next(self.explain_many([raw]))

    def explain_many(self, raws: Iterable[bytes | str]) -> Iterator[Explanation]:
        for classifier, message in self._tokenize_for_model(raws):
            yield classifier.model.explain(message.token_groups, classifier.classify(message))

    def tokens(self, raw: bytes | str) -> list[str]:
        return self.create_token_reader()(raw)

    def learn(self, raw: bytes | str, label: Label) -> TrainingReport:
        return self.learn_many([(raw, label)])

    def learn_many(
        self, examples: Iterable[tuple[bytes | str, Label]], *, correction: bool | None = None
    ) -> TrainingReport:
        tokenizer = self.get_training_tokenizer()
        batches = (create_records(batch, tokenizer) for batch in batched(examples, BATCH_SIZE))
        records = itertools.chain.from_iterable(batches)
        return self.learn_records(records, tokenizer.settings, correction=correction)

    def learn_records(
        self, records: Iterable[Record], settings: TokenSettings, correction: bool | None = None
    ) -> TrainingReport:
        # The first record is read before the write lock is taken, and before a file is created.
        digests = {key.removeprefix(DIGEST_PREFIX) for key in self.list_entries(DIGEST_PREFIX)}
        stream = (record for record in records if record.identity.hex() not in digests)
        first = next(stream, None)
        if first is None:
            return TrainingReport()
        with self._start_training(settings) as training:
            return training.learn(itertools.chain([first], stream), correction)

    def forget(self, *raws: bytes | str) -> int:
        return self.forget_identities(list(map(compute_identity, raws)))

    def forget_identities(self, identities: Iterable[bytes]) -> int:
        return self.restore_labels(dict.fromkeys(identities))

    def get_labels(self, identities: Iterable[bytes]) -> dict[bytes, StoredLabel]:
        """Return the label of each message that is stored: for a user, in their personal model."""
        labels = {}
        with suppress(NoModelError):
            for batch in batched(identities, 1000):
                for identity, record in self.store.find(batch).items():
                    labels[identity] = StoredLabel(
                        LABELS[record.class_index], record.corrected, record.excluded
                    )
        return labels

    def restore_labels(self, labels: Mapping[bytes, StoredLabel | None]) -> int:
        """Restore a result of `get_labels`; None forgets. Return the number that changed."""
        self._get_model(())  # Raises NoModelError if there is no model at all.
        model = self.get_cache().find_model()
        if model is None or not labels:
            return 0
        with self._start_training(model.state.settings) as training:
            return training.restore(labels)

    def info(self) -> ModelInfo:
        """For a user, the counts are of the shared and the personal model together."""
        state = self._get_model(()).state
        return ModelInfo(
            redact_location(self.location),
            state.format_version,
            *state.message_counts,
            state.vocabulary,
            state.missing_training,
            state.imbalance,
            state.settings,
            state.changed_at / 1e9,
            sum(state.excluded_counts),
        )

    def load_model(self) -> Model:
        """Return the full model in memory."""
        return self._get_model(None)

    def load_classifier(self) -> Classifier:
        """Return a classifier with the full model in memory."""
        return self._create_classifier(None)

    def create_model(self) -> None:
        """Create an empty model, unless one exists."""
        if self.get_cache().find_model() is None:
            with self.update_entries():
                pass

    def read_entries(self, keys: Collection[str]) -> dict[str, bytes]:
        """Return those of the entries `keys` that exist in the model that training changes."""
        with suppress(NoModelError):
            return self.store.read((), keys).entries
        return {}

    def list_entries(self, prefix: str) -> dict[str, bytes]:
        with suppress(NoModelError):
            return self.store.list_entries(prefix)
        return {}

    def update_entries(self) -> AbstractContextManager[Update]:
        """Start a transaction for `get_entries`, `list_entries` and `set_entries`."""
        return self._update_cache(self.get_cache())

    def record_sent(self, facts: Iterable[SentFact], *, persist: bool = True) -> None:
        """Record facts from sent mail. Without `persist`, they last until the next such call."""
        entries = build_sent_entries(facts)
        if not persist:
            self._unsaved_entries = entries
        elif new_keys := entries.keys() - self.read_entries(entries).keys():
            with self.update_entries() as update:
                update.set_entries({key: entries[key] for key in new_keys})

    def get_training_tokenizer(self) -> Tokenizer:
        # A new personal model takes the settings of the shared model.
        model = self.get_cache().find_model() or self._shared.find_model()
        recorded = model.state.settings if model else None
        return get_tokenizer(resolve_settings(self.config.tokens, recorded))

    def create_token_reader(self, *, as_trained: bool = True) -> Callable[[bytes | str], list[str]]:
        state = None
        with suppress(NoModelError):
            state = self._get_model(()).state if as_trained else None
        state = state or State(resolve_settings(self.config.tokens))
        settings, uncounted = state.settings, frozenset(state.stop_words)

        def read_tokens(raw: bytes | str) -> list[str]:
            (message,) = tokenize_messages([raw], settings, identified=False)
            tokens = split_tokens(b" ".join(message.token_groups))
            counted_tokens = itertools.filterfalse(uncounted.__contains__, tokens)
            return sorted(counted_tokens, key=lambda token: (not is_word(token), token))

        return read_tokens

    def _open_models(self, store: Store) -> None:
        self._shared, location = ModelCache(store), self.config.user_models
        self.user_models = UserModels(location, self._shared) if location else None
        self._last_options = None
        self._unsaved_entries = {}

    @contextmanager
    def _update_cache(self, cache: ModelCache) -> Iterator[Update]:
        with cache.open_for_update(self.get_training_tokenizer().settings) as (update, state):
            yield update
            update.save(state._replace(changed_at=time.time_ns()))

    @contextmanager
    def _start_training(self, settings: TokenSettings) -> Iterator[Training]:
        cache = self.get_cache()
        with cache.open_for_update(settings) as (update, state):
            if state.settings != settings:
                raise ModelError("a concurrent training has changed the model's token settings")
            base_reader = cache.create_base_reader(settings)
            training = Training(update, state, self.config.cutoffs, base_reader)
            yield training
        corrections = training.history.corrections.values()
        if self.user and corrections and self.config.campaign_quorum:
            with self._update_cache(self._shared) as update:
                save_reports(update, corrections, self.user, "spam")
            with self._update_cache(cache) as update:
                save_reports(update, corrections, self.user, "ham")

    def _tokenize_for_model(
        self, raws: Iterable[bytes | str]
    ) -> Iterator[tuple[Classifier, TokenizedMessage]]:
        """Yield each tokenized message with a classifier that has the counts to classify it."""
        for batch in batched(raws, BATCH_SIZE):
            # The previous options nearly always still apply, which saves a read of the store.
            options = self._last_options or get_tokenizing_options(self._get_model(()).state)
            while True:
                settings, identified = self._last_options = options
                messages = tokenize_messages(batch, settings, identified=identified)
                classifier = self._create_classifier(*get_required_keys(messages, self.config))
                options = get_tokenizing_options(classifier.model.state)
                if options in (self._last_options, (settings, False)):
                    break
            yield from ((classifier, message) for message in messages)

    def _get_model(self, keys: Collection[str] | None) -> Model:
        return self._create_classifier(keys).model

    def _create_classifier(
        self, keys: Collection[str] | None, entry_keys: Collection[str] = ()
    ) -> Classifier:
        try:
            personal = self.get_cache().find_model(keys, entry_keys) if self.user else None
        except ModelUnavailableError:
            raise
        except ModelError as error:
            if not self._shared.find_model():
                raise
            warnings.warn(f"using the shared model for {self.user}: {error}", stacklevel=1)
            personal = None
        if personal is None:
            model = self._shared.get_model(keys, entry_keys)
            entries = [model.entries]
        else:
            shared = self._shared.find_model(keys, entry_keys)
            model = merge_models(shared, personal) if shared else personal
            entries = [shared.entries if shared else {}, personal.entries]
        if self._unsaved_entries:
            entries[-1] = ChainMap(self._unsaved_entries, entries[-1])  # type: ignore[arg-type]
        return Classifier(model, tuple(entries), self.config)

    def _validate_user(self, user: str) -> str:
        if not self.user_models:
            raise ConfigError("personal models require the setting `user_models`")
        return normalize_user_name(user)
