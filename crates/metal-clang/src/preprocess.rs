//! Running clang's preprocessor on a source, with our headers and macros.

use std::ffi::OsString;
use std::fs;
use std::path::{self, Path, PathBuf};

use bedplate_base::cache::BuildFolder;
use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::memory::ensure_room;

use crate::files::Files;
use crate::tokens::{PURPOSE, Tokens};
use crate::toolchain::Toolchain;

/// Bytes of source, and of what the preprocessor makes of it.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

/// Shows clang the folder that this is written to, and nothing else.
const ONLY_THIS_FOLDER: &str = r#"{"version": 0, "fallthrough": false, "root-relative": "overlay-dir",
    "overlay-relative": true, "roots": [{"type": "directory-remap", "name": ".", "external-contents": "."}]}"#;

/// The library is always there whole, so each of these is an empty file.
const HEADERS: [&str; 22] = [
    "metal_stdlib",
    "metal_array",
    "metal_atomic",
    "metal_common",
    "metal_compute",
    "metal_geometric",
    "metal_graphics",
    "metal_integer",
    "metal_limits",
    "metal_logging",
    "metal_math",
    "metal_matrix",
    "metal_numeric",
    "metal_pack",
    "metal_quadgroup",
    "metal_raytracing",
    "metal_relational",
    "metal_simdgroup",
    "metal_simdgroup_matrix",
    "metal_texture",
    "metal_type_traits",
    "metal_types",
];

/// How a source is preprocessed.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The file that the text came from. Messages name it, and `#include "..."` looks beside it.
    pub path: Option<PathBuf>,
    /// Macros, by name and replacement.
    pub defines: Vec<(String, String)>,
    /// Where else `#include` looks.
    pub include_dirs: Vec<PathBuf>,
    /// For source that is not trusted: it can read no file, and clang has less time.
    pub is_confined: bool,
}

pub fn check_size(bytes: u64, what: &str) -> Result<()> {
    if bytes > MAX_SOURCE_BYTES {
        bail!(
            Compile,
            "{what} has {bytes} bytes, more than the limit of {MAX_SOURCE_BYTES}"
        );
    }
    Ok(())
}

pub fn preprocess(
    toolchain: &Toolchain,
    folder: &BuildFolder<'_>,
    text: &[u8],
    options: &Options,
) -> Result<Tokens> {
    let name = options
        .path
        .as_ref()
        .map_or("source".to_owned(), |path| path.display().to_string());
    for header in HEADERS {
        folder.write(header, b"")?;
    }
    // No file that a user would include has these names.
    let macros = folder.write("bedplate macros", include_bytes!("library/macros.h"))?;
    let (main, output) = (folder.write("bedplate source", text)?, folder.output());
    let own_folder = main.with_file_name("");
    let absolute = |folder: &Path| {
        path::absolute(Path::new(".").join(folder))
            .map_err(|cause| Error::file("search", folder, cause))
    };

    let mut arguments: Vec<OsString> = vec![
        "-include".into(),
        macros.into(),
        "-I".into(),
        own_folder.clone().into(),
    ];
    // Or else `__FILE__` would differ each time, and nothing would be found in the cache.
    arguments.push(format!("-fmacro-prefix-map={}=", own_folder.display()).into());
    if let Some(beside) = options.path.as_deref().and_then(Path::parent) {
        arguments.extend(["-iquote".into(), absolute(beside)?.into()]);
    }
    for folder in &options.include_dirs {
        arguments.extend(["-I".into(), absolute(folder)?.into()]);
    }
    for (name, value) in &options.defines {
        let is_name = !name.is_empty()
            && name
                .chars()
                .all(|each| each.is_alphanumeric() || "_(), ".contains(each));
        if !is_name || value.contains(['\n', '\r', '\0']) {
            bail!(
                InvalidArgument,
                "cannot define {name:?} as {value:?}; a macro needs a name, and one line of text"
            );
        }
        arguments.push(format!("-D{name}={value}").into());
    }
    if options.is_confined {
        let overlay = folder.write("bedplate overlay", ONLY_THIS_FOLDER.as_bytes())?;
        arguments.extend(["-ivfsoverlay".into(), overlay.into()]);
    }
    arguments.push(main.clone().into());

    if let Some(failure) = toolchain.preprocess(&arguments, &output)? {
        // These quote the user's own text already.
        return Err(failure.into_error(|printed| {
            let printed: String = printed
                .replace(&*main.to_string_lossy(), &name)
                .chars()
                .take(4000)
                .collect();
            (!printed.starts_with("clang") && printed.contains("error: "))
                .then(|| error!(Compile, "{}", printed.trim_end()))
        }));
    }
    let unreadable = |cause| Error::file("read", &output, cause);
    let bytes = fs::metadata(&output).map_err(unreadable)?.len();
    check_size(bytes, "with its macros expanded, the source")?;
    ensure_room(4 * bytes as usize, PURPOSE)?;
    let expanded = String::from_utf8_lossy(&fs::read(&output).map_err(unreadable)?).into_owned();
    Tokens::new(
        expanded,
        &main,
        Files::new(&name, text, !options.is_confined),
    )
}
