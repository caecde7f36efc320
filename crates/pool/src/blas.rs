//! Finding the BLAS libraries in this process, and moving OpenBLAS to the pool.

mod batches;
mod symbols;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};

use bedplate_base::error::Result;
use bedplate_base::json;
use bedplate_base::library::{self, Library};
use serde::Serialize;

use self::batches::{Callback, MutexFunction, OpenBlas, QueueFunction, ServerLock};
use self::symbols::Kind::{Function, Variable};

/// The callback came in 0.3.28, but there a job in an unused slot finds no buffer.
const MIN_VERSION: [u32; 3] = [0, 3, 29];

/// How the file names of BLAS libraries start, and what to call them.
const KINDS: [(&str, &str); 9] = [
    ("libopenblas", "OpenBLAS"),
    ("libscipy_openblas", "OpenBLAS"),
    ("libmkl_rt", "MKL"),
    ("libmkl_core", "MKL"),
    ("libblis", "BLIS"),
    ("libflexiblas", "FlexiBLAS"),
    ("libBLAS", "Accelerate"),
    ("libblas.", "a generic BLAS"),
    ("libcblas.", "a generic BLAS"),
];

/// How many clock cycles OpenBLAS's own threads may spin for their next job: about as long as our
/// workers do. They never yield, so with its default of 2^28 they keep the workers off the CPUs.
const OWN_THREADS_SPIN: u32 = 1 << 17;

/// What we use of OpenBLAS's `blas_server.c`. Some builds export the first three.
const INTERNALS: [&str; 5] = [
    "blas_num_threads",
    "exec_blas_async",
    "exec_blas_async_wait",
    "server_lock",
    "thread_timeout",
];

/// The size of a `pthread_mutex_t`. Some builds use a spin lock of one word instead.
const MUTEX_SIZE: u64 = if cfg!(all(target_arch = "aarch64", target_env = "gnu")) {
    48
} else {
    40
};

/// A BLAS library in this process.
#[derive(Serialize)]
struct Found {
    path: String,
    name: String,
    shared: bool,
    /// Why it was left alone.
    reason: Option<String>,
}

/// Moves every loaded OpenBLAS that allows it to the pool. Returns a JSON list of all BLAS libraries.
pub fn share() -> Result<Vec<u8>> {
    let mut found = Vec::<Found>::new();
    for path in library::loaded_paths() {
        let text = path.to_string_lossy();
        let file_name = text.rsplit('/').next().unwrap_or_default();
        let kind = KINDS.iter().find(|(start, _)| file_name.starts_with(start));
        let Some((&(_, kind), library)) = kind.and_then(|kind| Some((kind, Library::pin(&path)?)))
        else {
            continue;
        };
        let (path, name, outcome) = match Build::of(library) {
            Some(build) => (build.path(), build.name(), build.share()),
            None => (None, kind.into(), Err("only OpenBLAS can be shared".into())),
        };
        // A generic library may only forward to an OpenBLAS, which is listed once.
        let path = path.unwrap_or_else(|| text.into_owned());
        if found.iter().all(|other| other.path != path) {
            found.push(Found {
                path,
                name,
                shared: outcome.is_ok(),
                reason: outcome.err(),
            });
        }
    }
    json::to_vec(&found, false)
}

/// A loaded OpenBLAS of any version.
struct Build {
    library: Library,
    get_config: *mut c_void,
    /// Such as "OpenBLAS 0.3.30 DYNAMIC_ARCH NO_AFFINITY Haswell MAX_THREADS=64".
    config: String,
}

/// Wheels rename the public functions, though not all of them.
fn public_symbol(library: Library, name: &str) -> Option<*mut c_void> {
    let spellings = ["", "scipy_"].into_iter().flat_map(|prefix| {
        ["", "64_", "_64"].map(|suffix| format!("{prefix}openblas_{name}{suffix}"))
    });
    spellings.into_iter().find_map(|name| library.symbol(&name))
}

impl Build {
    fn of(library: Library) -> Option<Self> {
        let get_config = public_symbol(library, "get_config")?;
        // SAFETY: that is the function's type in OpenBLAS, and it returns a static string.
        let config = unsafe {
            CStr::from_ptr(mem::transmute::<
                *mut c_void,
                extern "C" fn() -> *const c_char,
            >(get_config)())
        };
        Some(Self {
            library,
            get_config,
            config: config.to_string_lossy().into_owned(),
        })
    }

    fn path(&self) -> Option<String> {
        library::locate(self.get_config.addr()).map(|place| place.file)
    }

    fn version(&self) -> &str {
        let rest = self.config.strip_prefix("OpenBLAS ").unwrap_or_default();
        rest.split(' ').next().unwrap_or_default()
    }

    fn name(&self) -> String {
        format!("OpenBLAS {}", self.version()).trim_end().into()
    }

    /// The error is the reason for leaving it alone.
    fn share(&self) -> Result<(), String> {
        let numbers = self
            .version()
            .split('.')
            .map_while(|it| it.parse::<u32>().ok());
        if numbers.lt(MIN_VERSION) {
            return Err("it is older than 0.3.29".into());
        }
        let lacks = |name: &str| format!("it does not export {name}");
        let public = |name| public_symbol(self.library, name).ok_or_else(|| lacks(name));
        // SAFETY: that is the function's type in OpenBLAS.
        let get_parallel: extern "C" fn() -> c_int =
            unsafe { mem::transmute(public("get_parallel")?) };
        match get_parallel() {
            0 => return Err("it was built without threads".into()),
            1 => {}
            _ => return Err("it was built for OpenMP".into()),
        }
        let slots = (self.config.split(' '))
            .find_map(|word| word.strip_prefix("MAX_THREADS=")?.parse().ok())
            .ok_or("it does not say how many threads it has room for")?;
        let table = symbols::find(self.get_config, &INTERNALS).unwrap_or_default();
        let internal = |name, kind| match table.get(name) {
            Some(symbol) if symbol.kind == kind => Ok(symbol.address),
            Some(_) => Err(format!("its {name} has an unknown type")),
            None => self.library.symbol(name).ok_or_else(|| {
                let cause = "its file has no such symbol or has been replaced";
                format!("{}, and {cause}", lacks(name))
            }),
        };
        let variable = |name, size| table.get(name).filter(|it| it.kind == Variable(size));
        // SAFETY: these are the symbols' types in OpenBLAS and libc, the file's table agrees as far
        // as it can tell, and the library stays loaded.
        let (set_callback, blas, spin) = unsafe {
            let queue_function = |name| {
                internal(name, Function).map(|it| mem::transmute::<*mut c_void, QueueFunction>(it))
            };
            let mutex_function = |name| {
                let address = self.library.symbol(name)?;
                Some(mem::transmute::<*mut c_void, MutexFunction>(address))
            };
            (
                mem::transmute::<*mut c_void, extern "C" fn(Callback)>(public(
                    "set_threads_callback_function",
                )?),
                OpenBlas {
                    slots,
                    threads: AtomicI32::from_ptr(internal("blas_num_threads", Variable(4))?.cast()),
                    start_own_threads: queue_function("exec_blas_async")?,
                    wait_for_own_threads: queue_function("exec_blas_async_wait")?,
                    server_lock: variable("server_lock", MUTEX_SIZE).and_then(|mutex| {
                        Some(ServerLock {
                            mutex: mutex.address.expose_provenance(),
                            lock: mutex_function("pthread_mutex_lock")?,
                            unlock: mutex_function("pthread_mutex_unlock")?,
                        })
                    }),
                },
                variable("thread_timeout", 4).map(|it| AtomicU32::from_ptr(it.address.cast())),
            )
        };
        let threads = blas.threads.load(Ordering::Relaxed);
        if !blas.has_slots_for(threads) {
            return Err(format!(
                "it has {threads} threads, and room to share {0}; set OPENBLAS_NUM_THREADS={0}",
                (slots + 1) / 2
            ));
        }
        set_callback(blas.callback()?);
        if let Some(spin) = spin {
            spin.fetch_min(OWN_THREADS_SPIN, Ordering::Relaxed);
        }
        Ok(())
    }
}
