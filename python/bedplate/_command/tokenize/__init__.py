"""``bedplate tokenize``: from text files to a folder of shards."""

import argparse
import codecs
import os

import numpy as np

from bedplate._command import terminal
from bedplate._command.tokenize import encoding, inputs, output, ranks, records, tokenizer
from bedplate._command.tokenize.progress import Progress
from bedplate._extras import needed_for
from bedplate.tokens import ShardWriter


def run(options: argparse.Namespace) -> int:
    """Write this process's share of the shards that are missing."""
    tokenizer.tune_allocator()
    try:
        with needed_for("tokenize"):
            _Run(options).write_missing_shards()
    except (ValueError, ModuleNotFoundError) as error:
        terminal.print_error(error)
        return 1
    return 0


class _Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._rank, self._world_size = ranks.rank_and_world_size(options.rank, options.world_size)
        self._has_masks = options.prompt_field is not None
        self._fields = (
            [options.prompt_field, options.completion_field]
            if self._has_masks
            else [options.text_field or "text"]
        )
        found = inputs.find(options.inputs, options.format, options.out)
        self._inputs = {each.path: each for each in found}
        plain = [each.path for each in found if each.format in ("text", "lines")]
        if self._has_masks and plain:
            raise ValueError(f"{plain[0]} is plain text, which has no prompt and completion fields")
        self._tokenizer = tokenizer.load(
            options.tokenizer,
            options.eos,
            no_eos=options.no_eos,
            plain_specials=options.plain_specials,
        )
        settings = {
            "tokenizer_sha256": self._tokenizer.digest,
            "vocab_size": self._tokenizer.vocab_size,
            "start_tokens": self._tokenizer.start,
            "end_tokens": self._tokenizer.end,
            "plain_specials": options.plain_specials,
            "fields": self._fields,
            "format": options.format,
            "encoding": codecs.lookup(options.encoding).name,
            "shard_size": options.shard_size,
        }
        groups = inputs.group(found, options.shard_size)
        ending = ".ds" if self._has_masks else ".bin"
        self._shards = output.claim(options.out, options.tokenizer, settings, groups, ending)
        self._end_tokens = 0

    def write_missing_shards(self) -> None:
        # The share must not depend on what is written already, which each process sees differently.
        share = self._shards[self._rank :: self._world_size]
        missing = [shard for shard in share if not shard.is_written()]
        label = f"rank {self._rank}: " if self._world_size > 1 else ""
        size = sum(os.path.getsize(path) for shard in missing for path in shard.inputs)
        progress = Progress(size, label, quiet=self._options.quiet)
        try:
            for shard in missing:
                self._write(shard, progress)
        finally:
            progress.clear()

        written = sum(os.path.exists(shard.path) for shard in self._shards)
        if written == len(self._shards):
            output.remove_leftovers(self._options.out)
        if missing:
            self._warn_about_boundaries(progress.documents)
        if not self._options.quiet:
            terminal.print_line(
                f"{label}wrote {progress.tokens:,} tokens in "
                f"{terminal.counted(progress.documents, 'document')}; {self._options.out} has "
                f"{written} of its {terminal.counted(len(self._shards), 'shard')}"
            )

    def _write(self, shard: output.Shard, progress: Progress) -> None:
        reader = records.Reader(self._fields, self._options.encoding, progress.count_bytes)
        texts = (text for path in shard.inputs for text in reader.read(self._inputs[path]))
        tokens_before = progress.tokens
        writer = ShardWriter(
            shard.path,
            self._tokenizer.vocab_size,
            loss_masks=self._has_masks,
            tokenizer=terminal.printable(self._options.tokenizer),
        )
        with writer, shard.recording_inputs():
            for tokens, loss_mask, ends in encoding.encode(texts, self._tokenizer):
                writer.write(tokens, loss_mask, ends=ends)
                progress.count_tokens(tokens.size, len(ends))
                for end in self._tokenizer.end[-1:]:
                    self._end_tokens += int(np.count_nonzero(tokens == end))
            if progress.tokens == tokens_before:
                # Megatron's reader cannot open an empty shard.
                raise ValueError(f"there is no text in {', '.join(shard.inputs):.300}")

    def _warn_about_boundaries(self, documents: int) -> None:
        start, end = self._tokenizer.start, self._tokenizer.end
        if not end and not self._options.no_eos:
            terminal.print_error(
                "the tokenizer names no end token, so none follows a document; see --eos"
            )
        if end and (extra := self._end_tokens - documents * [*start, *end].count(end[-1])):
            terminal.print_error(
                f"the text itself gave {terminal.counted(extra, 'end token')}; "
                "to encode special tokens' names as ordinary text, pass --plain-specials"
            )
