"""The hashes by which a result is known to be current."""

import hashlib
import importlib.metadata
import json
import uuid


def stamp_of(*parts: str) -> str:
    """A 128-bit hash of the strings, in hexadecimal."""
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def key_of(**settings: object) -> str:
    """A hash of smalti's version and of the settings that a result depends on.

    The keywords are hashed too, so renaming one makes every saved result out of date. A value
    that cannot be serialized, such as a function, gives a new hash each time.
    """

    def plain(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else uuid.uuid4().hex

    text = json.dumps(settings, sort_keys=True, default=plain)
    return stamp_of(importlib.metadata.version("smalti"), text)
