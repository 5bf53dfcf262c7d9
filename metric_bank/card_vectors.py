"""Rebuild the ColBERT vectors that ship with the built-in cards. Run it after editing a card.

python -m steelyard.metric_bank.card_vectors
"""

import numpy as np

from steelyard.metric_bank import criteria, registry
from steelyard.metric_bank.models.colbert import encode_documents
from steelyard.metric_bank.retrieval import SHIPPED_VECTORS, content_key

if __name__ == "__main__":
    cards = [*registry.cards(), *(criterion.card for criterion in criteria.library())]
    texts = {content_key(card.text()): card.text() for card in cards}
    before = dict(np.load(SHIPPED_VECTORS)) if SHIPPED_VECTORS.exists() else {}
    stale = [key for key in texts if key not in before]
    for key, vectors in zip(stale, encode_documents([texts[key] for key in stale]), strict=True):
        before[key] = np.round(vectors.astype(np.float32) * 127).astype(np.int8)
    np.savez_compressed(SHIPPED_VECTORS, **{key: before[key] for key in texts})
    print(f"Encoded {len(stale)} of {len(texts)} cards; {SHIPPED_VECTORS.stat().st_size // 1000} kB.")
