"""Turning documents into tokens on all cores, in batches of a bounded size.

A tokenizer needs about a hundred times a text's size, and gives each text one core. So a long
document is cut into pieces, at places where the cut is seen to change no token.
"""

import array
import itertools
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bedplate._command.tokenize.records import Text
from bedplate._command.tokenize.tokenizer import Tokenizer

_PIECE_CHARACTERS = 1 << 15
_CONTEXT_CHARACTERS = 128
_CUTS_TRIED_PER_PIECE = 16
_WORD_END = re.compile(r"(?<=\w)\W")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_BATCH_CHARACTERS = min(_CORES, 32) << 17
_PIECE_OVERHEAD_CHARACTERS = 32
_BATCHES_AT_ONCE = 3
"""The tokenizer then has work while Python reads one batch and collects another."""


class Batch(NamedTuple):
    """The arguments of one call to a shard's writer."""

    tokens: NDArray[np.uint32]
    loss_mask: NDArray[np.bool_] | None
    ends: list[int]


class _Piece(NamedTuple):
    text: str
    repeated: int
    """How many of its tokens the piece before has given already."""
    is_first: bool
    is_last: bool
    prompt: str | None = None


def encode(texts: Iterable[Text], tokenizer: Tokenizer) -> Iterator[Batch]:
    """The tokens of ``texts``, in order. An empty document is left out."""
    pending: deque[Future[Batch]] = deque()
    with ThreadPoolExecutor(_BATCHES_AT_ONCE) as threads:
        for pieces in _batches(_pieces(texts, tokenizer)):
            pending.append(threads.submit(_encode_batch, pieces, tokenizer))
            if len(pending) > _BATCHES_AT_ONCE:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _pieces(texts: Iterable[Text], tokenizer: Tokenizer) -> Iterator[_Piece]:
    rest, repeated, is_first = "", 0, True
    search_from = _PIECE_CHARACTERS
    for text, is_last, prompt in texts:
        if prompt is not None:
            if prompt or text:
                yield _Piece(prompt + text, 0, True, True, prompt)
            continue
        rest += text
        start = 0
        while len(rest) - search_from >= _PIECE_CHARACTERS + _CONTEXT_CHARACTERS:
            if cut := _find_cut(rest, search_from, tokenizer):
                yield _Piece(rest[start : cut[0]], repeated, is_first, False)
                # With text before it, the next piece is not taken for the start of a document.
                start, repeated, is_first = cut[0] - _CONTEXT_CHARACTERS, cut[1], False
                search_from = cut[0]
            search_from += _PIECE_CHARACTERS
        rest, search_from = rest[start:], search_from - start
        if is_last:
            if rest:
                yield _Piece(rest, repeated, is_first, True)
            rest, repeated, is_first, search_from = "", 0, True, _PIECE_CHARACTERS


def _find_cut(text: str, start: int, tokenizer: Tokenizer) -> tuple[int, int] | None:
    """The end of a word whose tokens do not depend on what follows, and its context's tokens."""
    word_ends = _WORD_END.finditer(text, start, start + _PIECE_CHARACTERS)
    for match in itertools.islice(word_ends, _CUTS_TRIED_PER_PIECE):
        at = match.start()
        context = text[at - _CONTEXT_CHARACTERS : at]
        alone, joined = tokenizer.encode([context, context + text[at : at + _CONTEXT_CHARACTERS]])
        if alone and joined[: len(alone)] == alone:
            return at, len(alone)
    return None


def _batches(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece.text) + _PIECE_OVERHEAD_CHARACTERS
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _encode_batch(pieces: list[_Piece], tokenizer: Tokenizer) -> Batch:
    has_prompts = pieces[0].prompt is not None
    encodings = tokenizer.encodings([piece.text for piece in pieces], offsets=has_prompts)
    tokens = array.array("I")
    ends, masked = [], []
    for piece, encoding in zip(pieces, encodings, strict=True):
        ids, first = encoding.ids, len(tokens)
        if piece.is_first:
            tokens.fromlist(tokenizer.start)
        if piece.prompt is not None:
            masked.append(
                slice(first, len(tokens) + _tokens_within(piece.prompt, encoding.offsets))
            )
        tokens.fromlist(ids[piece.repeated :] if piece.repeated else ids)
        if piece.is_last:
            tokens.fromlist(tokenizer.end)
            ends.append(len(tokens))
    loss_mask = None
    if has_prompts:
        loss_mask = np.ones(len(tokens), np.bool_)
        for part in masked:
            loss_mask[part] = False
    return Batch(np.asarray(tokens, np.uint32), loss_mask, ends)


def _tokens_within(prompt: str, offsets: list[tuple[int, int]]) -> int:
    """How many tokens lie wholly in the prompt. Encoded alone, its end could give other tokens."""
    beyond = (at for at, (_, end) in enumerate(offsets) if end > len(prompt))
    return next(beyond, len(offsets)) if prompt else 0
