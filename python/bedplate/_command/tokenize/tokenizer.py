"""Loading a Hugging Face tokenizer, and settling which special tokens frame a document."""

import ctypes
import hashlib
import json
import os
import platform
from typing import Any, NamedTuple

_USUAL_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")
_M_MXFAST = 1
_CACHED_WORDS = 1 << 16
"""A model remembers only its first 10,000 words by default, which a corpus soon outgrows."""


class Tokenizer(NamedTuple):
    """A tokenizer that never truncates, pads or samples."""

    backend: Any
    """A ``tokenizers.Tokenizer``."""
    digest: str
    vocab_size: int
    start: list[int]
    """The tokens before each document."""
    end: list[int]
    """The tokens after each document."""

    def encode(self, texts: list[str]) -> list[list[int]]:
        """The texts' own tokens, from all cores."""
        return [encoding.ids for encoding in self.encodings(texts, offsets=False)]

    def encodings(self, texts: list[str], *, offsets: bool) -> list[Any]:
        """The same as ``tokenizers.Encoding``. Each token's ``offsets`` in its text cost time."""
        encode = self.backend.encode_batch if offsets else self.backend.encode_batch_fast
        try:
            return list(encode(texts, add_special_tokens=False))
        except Exception as error:  # The package raises nothing more specific.
            raise ValueError(f"the tokenizer failed: {error}") from None


def tune_allocator() -> None:
    """Half of a tokenizer's time is in malloc, and glibc's fast bins slow its pattern by a tenth.

    It affects the whole process, so only the command calls it.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MXFAST, 0)


def load(name: str, eos: str | None, *, no_eos: bool, plain_specials: bool) -> Tokenizer:
    """``name`` is a tokenizer.json, a folder with one, or a model on the Hugging Face Hub."""
    import tokenizers

    path, config_path = _files(name)
    with open(path, "rb") as file:
        definition = file.read()
    try:
        backend = tokenizers.Tokenizer.from_buffer(definition)
    except ValueError as error:
        raise ValueError(f"{path} is not a Hugging Face tokenizer.json: {error}") from None
    backend.no_truncation()
    backend.no_padding()
    if getattr(backend.model, "dropout", None):
        backend.model.dropout = None
    if hasattr(backend.model, "_resize_cache"):
        backend.model._resize_cache(_CACHED_WORDS)

    start, end = _template(backend)
    if eos is None and not no_eos and not end:
        eos = _configured_eos(config_path) or _usual_eos(backend, name)
    if eos is not None:
        token = backend.token_to_id(eos)
        if token is None:
            raise ValueError(
                f"the tokenizer {name} has no token {eos!r}; "
                f"pass --eos with one of its special tokens: {_special_tokens(backend)!s:.200}"
            )
        end = end if end[-1:] == [token] else [*end, token]
    backend.encode_special_tokens = plain_specials
    # Ids may have gaps, so their number is not enough.
    largest = max([*backend.get_vocab().values(), *start, *end], default=0)
    digest = hashlib.sha256(definition).hexdigest()
    return Tokenizer(backend, digest, largest + 1, start, [] if no_eos else end)


def _files(name: str) -> tuple[str, str | None]:
    """The tokenizer's definition, and its tokenizer_config.json if it has one."""
    if os.path.exists(name) or name.endswith(".json"):
        path = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
        config = os.path.join(os.path.dirname(path), "tokenizer_config.json")
        is_paired = os.path.basename(path) == "tokenizer.json" and os.path.exists(config)
        return path, config if is_paired else None

    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        path = hf_hub_download(name, "tokenizer.json")
        try:
            return path, hf_hub_download(name, "tokenizer_config.json")
        except EntryNotFoundError:
            return path, None
    except Exception as error:  # Its errors depend on its version and its HTTP client.
        raise ValueError(
            f"the tokenizer {name} is not a file, and the Hugging Face Hub did not give it: {error}"
        ) from None


def _template(backend: Any) -> tuple[list[int], list[int]]:
    """What the tokenizer itself puts before and after a text, such as Llama's start token."""
    # Padding makes a text of one token without asking the model, which may not know any given text.
    text = backend.encode("", add_special_tokens=False)
    marker = 2**32 - 1
    text.pad(1, pad_id=marker)
    ids = backend.post_process(text).ids
    return ids[: ids.index(marker)], ids[ids.index(marker) + 1 :]


def _configured_eos(path: str | None) -> str | None:
    if path is None:
        return None
    try:
        with open(path, "rb") as file:
            token = json.load(file).get("eos_token")
    except (ValueError, AttributeError) as error:
        raise ValueError(f"cannot take the end token from {path}: {error}; pass --eos") from None
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else None


def _usual_eos(backend: Any, name: str) -> str | None:
    found = [token for token in _USUAL_END_TOKENS if backend.token_to_id(token) is not None]
    special = [token for token in found if token in _special_tokens(backend)]
    if len(special) > 1:
        raise ValueError(f"the tokenizer {name} has {' and '.join(special)}; choose one with --eos")
    return special[0] if special else None


def _special_tokens(backend: Any) -> list[str]:
    return [token.content for token in backend.get_added_tokens_decoder().values() if token.special]
