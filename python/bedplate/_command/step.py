"""``bedplate inspect --step``: the files, documents and text behind one step of a token stream."""

import argparse
import json
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from bedplate._command import terminal
from bedplate._extras import needed_for
from bedplate.tokens import TokenStream

_SHOWN_IDS = 16
_SPLIT_SCALE = 10**9


def run(options: argparse.Namespace) -> int:
    """Print the step, or one line that says why not."""
    try:
        decode = _decoder(options.tokenizer) if options.tokenizer else None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are advice for training.
            rows = _rows(options)
        if decode:
            for part in (part for row in rows for part in row["parts"]):
                part["text"] = decode(part["ids"])
    except (OSError, ValueError, TypeError, LookupError, RuntimeError, MemoryError) as error:
        terminal.print_error(error)
        return 1
    if options.json:
        print(json.dumps({"step": options.step, "rows": rows}))
    else:
        terminal.print_line(f"step {options.step}")
        for row in rows:
            for line in _lines(row):
                terminal.print_line(line)
    return 0


def _rows(options: argparse.Namespace) -> list[dict[str, Any]]:
    state = None if options.state is None else _read_state(options.state)
    origin = 0
    if options.epoch:
        with _open(options, state, epochs=options.epoch, pad_last=True) as earlier:
            origin = earlier.end_position or 0
    epochs = None if options.epoch is None else options.epoch + 1
    with _open(options, state, epochs=epochs, pad_last=bool(epochs)) as stream:
        rows = stream.describe_step(options.step, origin=origin, tokens=True)
        # Before a change of the global batch, nothing says how many ranks there were.
        is_known = options.world_size and not (state and _other_batches(state))
        batch = stream._shape[0]
    rows = [
        {"row": number, "rank": number // batch if is_known else None, **row}
        for number, row in enumerate(rows)
    ]
    if missing := [number for number in options.rows or () if not 0 <= number < len(rows)]:
        raise ValueError(f"there is no row {missing[0]}; the step has {len(rows)}")
    return [rows[number] for number in options.rows] if options.rows else rows


def _other_batches(state: dict[str, Any]) -> bool:
    return any(it["global_batch"] != state["global_batch"] for it in state.get("changes") or ())


def _read_state(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            state = json.load(file)
        except (ValueError, RecursionError):
            state = None
    keys = {"global_batch", "length", "seed", "shuffle", "shares"}
    if not isinstance(state, dict) or not keys <= state.keys():
        raise ValueError(f"{path} is not a stream's state; write state_dict() with json.dump")
    return state


def _open(options: argparse.Namespace, state: dict[str, Any] | None, **ending: Any) -> TokenStream:
    world_size = 1 if options.world_size is None else options.world_size
    if state is None:
        order = {
            "batch": options.batch,
            "length": options.length,
            "seed": options.seed or 0,
            "shuffle": not options.no_shuffle,
            "weights": options.weights,
            "split": options.split,
        }
    else:
        shares, split = state["shares"], state.get("split")
        if world_size < 1 or state["global_batch"] % world_size:
            raise ValueError(
                f"{world_size} ranks cannot share a global batch of {state['global_batch']}"
            )
        if len(shares) not in (1, len(options.files)):
            raise ValueError(
                f"the state has {len(shares)} sources, and {len(options.files)} were given; give a "
                "folder or a quoted pattern for each"
            )
        order = {
            "batch": state["global_batch"] // world_size,
            **{key: state[key] for key in ("length", "seed", "shuffle")},
            "weights": shares if len(shares) > 1 else None,
            "split": split and [end / _SPLIT_SCALE for end in split],
        }
    packing = options.packing or [None]
    stream = TokenStream(
        options.files,
        world_size=world_size,
        token_dtype=options.token_dtype,
        format="raw" if options.format == "raw" else "auto",
        eos_token=options.eos_token,
        bos_token=options.bos_token,
        packing=packing if len(packing) > 1 else packing[0],
        row_tokens=options.row_tokens,
        loss_masks=not options.no_loss_masks,
        **order,
        **ending,
    )
    if state is not None:
        stream.load_state_dict(state)
    return stream


def _decoder(name: str) -> Callable[[list[int]], str]:
    from bedplate._command.tokenize import tokenizer

    with needed_for("tokenize"):
        loaded = tokenizer.load(name, None, no_eos=True, plain_specials=False)

    def decode(ids: list[int]) -> str:
        # The package would drop an unknown id in silence, and it may be the cause of the spike.
        pieces, start = [], 0
        for at, token in enumerate(ids):
            if token >= loaded.vocab_size:
                pieces += [known(ids[start:at]), f"<unknown token {token}>"]
                start = at + 1
        return "".join([*pieces, known(ids[start:])])

    def known(ids: list[int]) -> str:
        return str(loaded.backend.decode(ids, skip_special_tokens=False))

    return decode


def _lines(row: dict[str, Any]) -> Iterator[str]:
    facts = [key for key in ("rank", "position", "source", "epoch") if row[key] is not None]
    yield f"  row {row['row']}: " + ", ".join(f"{key} {row[key]}" for key in facts)
    for part in row["parts"]:
        ids, masked = part["ids"], part["targets"].count(-100)
        where = [part["path"], f"tokens {part['start']} to {part['start'] + len(ids) - 1}"]
        where += [] if part["document"] is None else [f"document {part['document']}"]
        where += [f"{masked} masked"] if masked else []
        yield "    " + ", ".join(where)
        more = " ..." if len(ids) > _SHOWN_IDS else ""
        yield "      " + part.get("text", " ".join(map(str, ids[:_SHOWN_IDS])) + more)
