"""Where the screening of a peer starts on a named set, if not at the family's own start.

These won at recall 0.95 when every axis of every inverted-list peer was explored (`peers --explore all`).
Only peers are helped by a set's name: TASHIndex is always built with its defaults.
"""

from .family import Config

LEADS: dict[str, dict[str, Config]] = {
    "sift": {"pqfs": {"dims": 128, "nlist": 1024}},
    "wordnet": {"pqfs": {"dims": 192, "nlist": 256}},
    "sentences": {"pqfs": {"dims": 192, "nlist": 512}},
    "tokens": {"pqfs": {"dims": 384, "nlist": 1024}},
    "words": {"pqfs": {"dims": None, "nlist": 1024, "implem": 11}},
    "fashion": {"lorann": {"dims": 128, "nlist": 256}},
    "patches": {"lorann": {"dims": None, "nlist": 1024, "store": "float32"}},
}
