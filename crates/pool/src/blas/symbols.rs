//! Finding what a loaded library does not export, through the symbol table in its file.

use std::collections::HashMap;
use std::ffi::c_void;
use std::fs::{self, File};

use bedplate_base::library;
use object::read::elf::{FileHeader, Sym};
use object::{NativeEndian, ReadCache, elf};

/// A function or variable in memory.
#[derive(Clone, Copy)]
pub(super) struct Symbol {
    pub address: *mut c_void,
    pub size: u64,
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
    let header = elf::FileHeader64::<NativeEndian>::parse(&file).ok()?;
    let sections = header.sections(NativeEndian, &file).ok()?;
    let table = (sections.symbols(NativeEndian, &file, elf::SHT_SYMTAB)).ok()?;
    let only = |name: &str| {
        let mut found = (table.iter()).filter(|it| {
            table.symbol_name(NativeEndian, it) == Ok(name.as_bytes())
                && !it.is_undefined(NativeEndian)
        });
        let entry = found.next().filter(|_| found.next().is_none())?;
        let offset = entry.st_value(NativeEndian) as usize;
        Some(Symbol {
            address: (exported.wrapping_byte_sub(place.offset)).wrapping_byte_add(offset),
            size: entry.st_size(NativeEndian),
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
