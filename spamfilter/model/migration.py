"""Migration of a model from formats 1 and 2, using only its stored messages."""

import time
from itertools import batched

from spamfilter.model.counts import add_to_class
from spamfilter.model.records import compress_tokens, is_text_token
from spamfilter.model.state import FORMAT_VERSION, State
from spamfilter.model.stores.base import Store, Update
from spamfilter.model.stores.memory import MemoryStore
from spamfilter.model.updates import SharedModel, refit_model
from spamfilter.tokens.lines import join_tokens


def migrate_model(update: Update, state: State, shared: SharedModel) -> State:
    """Refit the model in the current format, and save and return its new state."""
    if state.format_version == 1 and not state.settings.textbook:
        state = _split_token_groups(update, state)
    state = refit_model(update, state._replace(format_version=FORMAT_VERSION), {}, shared)
    state = state._replace(changed_at=time.time_ns())
    update.save(state)
    return state


def migrate_in_memory(store: Store, shared: SharedModel) -> Store:
    """Return a migrated copy of `store`, which is only read."""
    snapshot, records = store.read_all()
    migrated = MemoryStore()
    with migrated.update() as update:
        update.append(records)
        migrate_model(update, snapshot.state, shared)
    return migrated


def _split_token_groups(update: Update, state: State) -> State:
    """Format 1 stored header tokens among the text's, and did not count corrections."""
    corrected_counts = (0, 0)
    for identities in batched([record.identity for record in update.iter_records()], 500):
        stored, records = update.find(identities), []
        for record in map(stored.__getitem__, identities):
            tokens = record.list_tokens()[0]
            text = join_tokens(filter(is_text_token, tokens))
            header = join_tokens(token for token in tokens if not is_text_token(token))
            records.append(record._replace(compressed_tokens=compress_tokens((text, header))))
            corrected_counts = add_to_class(corrected_counts, record.class_index, record.corrected)
        update.remove(identities)
        update.append(records)
    return state._replace(correction_counts=corrected_counts)
