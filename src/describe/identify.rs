//! Detecting a file's kind from its first bytes and its sidecars, the strongest evidence first.
//!
//! A signature only picks the parser. The file is of that kind once the parser has accepted it.

use bedplate_base::error::{Result, bail};
use bedplate_save as save;
use bedplate_storage::Contents;
use bedplate_tokens::{FormatHint, summarise};

use super::input::{Input, verdict};
use super::kind::{Kind, METALLIB_MAGIC, MetalKind};
use super::{metal, tokens};
use crate::npy::listing::{self, Format};
use crate::npy::{Foreign, Vectors};

/// ELF, 64-bit Mach-O, a universal binary and an archive. The parser refuses the last two with
/// advice.
const LIBRARY_MAGICS: [&[u8]; 4] = [
    b"\x7fELF",
    b"\xcf\xfa\xed\xfe",
    b"\xca\xfe\xba\xbe",
    b"!<arch>\n",
];
/// A module starts with its format or its version, after that string's length.
const MODULE_PREFIXES: [&[u8]; 3] = [
    b"\x05\0\0\0\0\0\0\0metal",
    b"\x08\0\0\0\0\0\0\0metallib",
    b"\x05\0\0\0\0\0\0\x000.1.0",
];
/// How some line of Metal source starts. OpenCL has `__kernel`.
const SOURCE_SIGNATURES: [&str; 3] = ["#include <metal_stdlib>", "kernel void", "[[kernel]]"];
const WEAK_SIGNATURE_NOTE: &str = "only its first two bytes say that it is a saved output, and text or raw tokens can start the same way";

pub(super) fn kind_of(input: &mut Input) -> Result<Kind> {
    let Input { file, head, notes } = input;
    let arrays = listing::format_of(head);
    if arrays == Some(Format::Npy) {
        return Ok(Kind::Npy);
    }
    // Tokens can begin with any bytes, so a sidecar that fits them outweighs every signature below.
    let as_tokens = verdict(summarise(file, FormatHint::default()))?;
    if let Ok(Some(_)) = as_tokens {
        return Ok(Kind::Tokens);
    }
    // These have no signature, and their first numbers can look like any.
    if let Some(vectors) = Vectors::named(file.path())
        && (verdict(vectors.list(file, None))?.is_ok()
            || (arrays.is_none() && Foreign::by_signature(head).is_none()))
    {
        return Ok(Kind::Vectors);
    }
    if head.is_empty() {
        bail!(
            Truncated,
            "the file is empty; if a save_with_output writer has only begun it, set the format to saved-output"
        );
    }
    let starts_with = |signatures: &[&[u8]]| {
        signatures
            .iter()
            .any(|signature| head.starts_with(signature))
    };
    let text = String::from_utf8_lossy(head);
    let text = text.trim_start_matches('\u{feff}');
    let is_text = !text.contains('\0');
    let is_json = is_text && text.trim_start().starts_with('{');
    let is_named_metal = file.path().extension().is_some_and(|end| end == "metal");
    Ok(match arrays {
        Some(Format::Npz) => Kind::Npz,
        Some(Format::Safetensors) => Kind::Safetensors,
        _ if starts_with(&MODULE_PREFIXES) => Kind::Metal(MetalKind::Module),
        _ if starts_with(&LIBRARY_MAGICS) => Kind::Metal(MetalKind::TvmLibrary),
        _ if starts_with(&[METALLIB_MAGIC]) => Kind::Metal(MetalKind::Metallib),
        _ if is_json && text.contains("\"bedplate.token_stream\"") => Kind::StreamState,
        _ if is_json && text.contains("\"func_info\"") => Kind::Metal(MetalKind::Sidecar),
        _ if is_json && text.contains("\"weight_map\"") => bail!(
            Unsupported,
            "this is a checkpoint's index; inspect the .safetensors files that it names"
        ),
        _ => {
            if let Some(format) = Foreign::by_signature(head) {
                return Err(format.refusal());
            }
            // A damaged token file, or one in a format that is known and not read.
            as_tokens?;
            if is_text && (is_named_metal || text.lines().any(has_source_signature)) {
                Kind::Metal(MetalKind::Source)
            } else if has_length_prefix(head, file.length())
                && metal::may_be_tvm_symbol(&Contents::of(file)?)?
            {
                Kind::Metal(MetalKind::TvmLibrary)
            } else if head.len() >= save::format::HEADER_SIZE
                && save::format::inspect(head, save::format::HEADER_SIZE as u64).is_ok()
            {
                save::format::inspect(head, file.length())
                    .map_err(|error| error.about(WEAK_SIGNATURE_NOTE))?;
                notes.push(WEAK_SIGNATURE_NOTE.to_owned());
                Kind::SavedOutput
            } else if let Some(format) = Foreign::guess(file.path(), head) {
                return Err(format.refusal());
            } else {
                return Err(tokens::headerless(file.length(), head));
            }
        }
    })
}

fn has_source_signature(line: &str) -> bool {
    let line = line.trim_start();
    SOURCE_SIGNATURES
        .iter()
        .any(|signature| line.starts_with(signature))
}

/// Whether the file starts with the length of its rest, as a TVM library's symbol does.
fn has_length_prefix(head: &[u8], length: u64) -> bool {
    let stated = head.first_chunk().copied().map(u64::from_le_bytes);
    stated.is_some_and(|stated| stated.checked_add(8) == Some(length))
}
