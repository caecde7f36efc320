//! A module as two files: its code, and a JSON sidecar that holds the function table.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bedplate_base::error::{Error, Result, bail};

use super::contents::{Container, StoredCode};
use super::format::Format;
use super::function::Function;
use super::layout::Layout;
use super::limits::{MAX_MODULE_BYTES, MAX_SIDECAR_BYTES};
use super::pair::{self, read_all};
use super::sidecar::table_to_json;

const SIDECAR_SUFFIX: &str = ".tvm_meta.json";

impl Container {
    /// Reads `path` and its sidecar. Without a `format`, the extension decides, or else the code.
    pub fn load(path: &Path, format: Option<&str>) -> Result<Self> {
        let about_file = |error: Error| error.about_file(path);
        let stated = stated_format(path, format).map_err(about_file)?;
        let sidecar = sidecar_path(path);
        let (code_file, sidecar_file) = pair::open(path, &sidecar)?;
        let code = read_all(&code_file, path, MAX_MODULE_BYTES)?;
        let format = stated.unwrap_or(Format::of(&code));
        if format == Format::Metal {
            refuse_utf16(path, &code)?;
        }
        let json = sidecar_file
            .and_then(|file| read_all(&file, &sidecar, MAX_SIDECAR_BYTES))
            .map_err(|error| error.about(format_args!("the sidecar of {}", path.display())))?;
        refuse_utf16(&sidecar, &json)?;
        let functions = Function::table_from_json(&json).map_err(|e| e.about_file(&sidecar))?;
        drop(json);
        Self::assemble(Layout::A, format, functions, StoredCode::Whole(code)).map_err(about_file)
    }

    /// Writes `path` and its sidecar. If it is killed, they are the old pair, the new pair, or a
    /// pair that does not load.
    pub fn save(&self, path: &Path, format: Option<&str>) -> Result<()> {
        if !stated_format(path, format).is_ok_and(|stated| stated == Some(self.format())) {
            let asked = format.map_or_else(|| split_extension(path).1, str::to_owned);
            bail!(
                InvalidArgument,
                "{path}: the module's format is {own:?}, so it cannot be saved as {asked:?}; end \
                 the file's name in .{own}, or state that format",
                path = path.display(),
                own = self.format().name()
            );
        }
        let table = table_to_json(self.functions())?;
        pair::replace(path, &self.whole_code()?, &sidecar_path(path), &table)
    }
}

fn stated_format(path: &Path, format: Option<&str>) -> Result<Option<Format>> {
    let name = format.map_or_else(|| split_extension(path).1, str::to_owned);
    (!name.is_empty())
        .then(|| Format::from_name(&name))
        .transpose()
}

/// The path up to the last dot of its file name, and what follows that dot.
fn split_extension(path: &Path) -> (&OsStr, String) {
    let bytes = path.as_os_str().as_bytes();
    match bytes.iter().rposition(|byte| b"./".contains(byte)) {
        Some(dot) if bytes[dot] == b'.' => {
            let extension = String::from_utf8_lossy(&bytes[dot + 1..]).into_owned();
            (OsStr::from_bytes(&bytes[..dot]), extension)
        }
        _ => (path.as_os_str(), String::new()),
    }
}

fn sidecar_path(path: &Path) -> PathBuf {
    let mut sidecar = split_extension(path).0.to_owned();
    sidecar.push(SIDECAR_SUFFIX);
    sidecar.into()
}

/// The Metal source in `path`, which needs no sidecar.
pub(crate) fn read_source(path: &Path) -> Result<Vec<u8>> {
    let code = read_all(&pair::open_file(path)?, path, MAX_MODULE_BYTES)?;
    refuse_utf16(path, &code).map(|()| code)
}

/// Windows PowerShell saves text so, and a parser would only complain of its first character.
fn refuse_utf16(path: &Path, text: &[u8]) -> Result<()> {
    if matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        bail!(
            BadFormat,
            "{} is in UTF-16; save it as UTF-8",
            path.display()
        );
    }
    Ok(())
}
