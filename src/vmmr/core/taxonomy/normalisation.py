"""Normalisation of names and paths, so that variant spellings compare equal."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=100_000)
def normalise_name(name: str) -> str:
    """Return a lookup key that ignores case, accents, spaces and all punctuation except `+`.

    `F-150` and `f150` have the same key, as do `Citroën` and `CITROEN`.
    """
    decomposed = unicodedata.normalize("NFKD", name.replace("&", "and"))
    unaccented = re.sub("[\u0300-\u036f]", "", decomposed)
    # Keep letters, numbers and the remaining marks, which distinguish words in non-Latin scripts.
    return "".join(
        character
        for character in unaccented.casefold()
        if unicodedata.category(character)[0] in "LNM" or character == "+"
    )


def get_spelling_key(label: str) -> str:
    """Return a key that is equal for two spellings of one label."""
    # Labels without letters or digits all normalise to "", but must stay distinct.
    return normalise_name(label) or label


def normalise_model_name(name: str) -> str:
    """Apply `normalise_name`, and also equate `C` with `C-Class` and `3` with `3 Series`."""
    return re.sub(r"(?<=.)(series|class|系|级)$", "", normalise_name(name))


def split_words(name: str) -> list[str]:
    """Split `name` at whitespace and at any of `_/,()`. Hyphenated words stay whole."""
    words = re.split(r"[\s_/,()]+", unicodedata.normalize("NFC", name))
    return [word for word in words if word.strip("-")]


def format_display_name(name: str) -> str:
    """Format a name that is not in the taxonomy: `hay_cart` becomes `Hay Cart`."""
    return " ".join(word.capitalize() if word.islower() else word for word in split_words(name))


def casefold_path(path: str) -> str:
    """Return a key that is equal for paths or ids that Windows and macOS treat as identical."""
    return unicodedata.normalize("NFC", path.casefold())
