//! Finding what a loaded library does not export, through the symbol table in its file.

use std::collections::HashMap;
use std::ffi::c_void;
use std::fs::{self, File};
use std::slice;

use bedplate_base::library;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{NativeEndian, ReadCache, ReadRef, elf};

/// How much of a file is compared with memory: enough for its segments' sizes and its build id.
const HEADERS_SIZE: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Function,
    /// A writable variable of this many bytes, which is not thread-local.
    Variable(u64),
    Other,
}

/// A function or variable in memory.
#[derive(Clone, Copy)]
pub(super) struct Symbol {
    pub address: *mut c_void,
    pub kind: Kind,
}

/// Those of `names` that the library with the `exported` function defines exactly once.
///
/// `None` if its file is not ELF, is stripped, or has been replaced since it was loaded.
pub(super) fn find<'a>(
    exported: *mut c_void,
    names: &[&'a str],
) -> Option<HashMap<&'a str, Symbol>> {
    let place = library::locate(exported.addr())?;
    let file = ReadCache::new(mapped_file(exported.addr())?);
    let base = exported.wrapping_byte_sub(place.offset);
    // SAFETY: the first page of a loaded ELF file is mapped at its base, and nothing writes to it.
    let loaded = unsafe { slice::from_raw_parts(base.cast::<u8>(), HEADERS_SIZE) };
    // A mount, or a rename just now, may have put another file at the path.
    if file.read_bytes_at(0, HEADERS_SIZE as u64) != Ok(loaded) {
        return None;
    }
    let header = elf::FileHeader64::<NativeEndian>::parse(&file).ok()?;
    let sections = header.sections(NativeEndian, &file).ok()?;
    let table = (sections.symbols(NativeEndian, &file, elf::SHT_SYMTAB)).ok()?;
    let only = |name: &str| {
        let mut found = (table.enumerate()).filter(|(_, it)| {
            table.symbol_name(NativeEndian, it) == Ok(name.as_bytes())
                && !it.is_undefined(NativeEndian)
        });
        let (index, entry) = found.next().filter(|_| found.next().is_none())?;
        let section = table.symbol_section(NativeEndian, entry, index).ok()??;
        let flags = sections.section(section).ok()?.sh_flags(NativeEndian);
        let kind = match entry.st_type() {
            elf::STT_FUNC => Kind::Function,
            elf::STT_OBJECT if flags.contains(elf::SHF_WRITE) => {
                Kind::Variable(entry.st_size(NativeEndian))
            }
            _ => Kind::Other,
        };
        Some(Symbol {
            address: base.wrapping_byte_add(entry.st_value(NativeEndian) as usize),
            kind,
        })
    };
    // The table must agree with the loader.
    (only(place.symbol.as_ref()?)?.address == exported).then(|| {
        let found = names.iter().filter_map(|&name| Some((name, only(name)?)));
        found.collect()
    })
}

/// The loader's path may name a newer file by now. The kernel's then ends in " (deleted)".
fn mapped_file(address: usize) -> Option<File> {
    let maps = fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
        let path = &line[line.find('/')?..];
        (start?..end?)
            .contains(&address)
            .then(|| File::open(path).ok())?
    })
}
