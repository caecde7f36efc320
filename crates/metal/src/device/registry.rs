//! Devices by name. Each is opened once, and lasts as long as the process.

use std::env;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;

use bedplate_base::error::{Result, bail};
use bedplate_base::keyed_list::KeyedList;
use bedplate_metal_native::{NativeDevice, chosen_compiler};

use super::apple;
use super::backend::{Backend, Limits};
use super::checked::Interpreter;

/// Says which device "auto" means.
const DEVICE_VARIABLE: &str = "BEDPLATE_METAL_DEVICE";
/// How long "auto" leaves a broken compiler alone. Not for good, since a crash may hide a shortage.
const RETRY_SECONDS: u64 = 3;

static OPENED: KeyedList<Choice, Device> = KeyedList::new();

#[derive(Clone, Debug, PartialEq, Eq)]
enum Choice {
    Native,
    Checked,
    /// With its options.
    Strict(String),
    Apple(usize),
}

/// Something that runs kernels: a CPU device or a GPU. Two are equal when they are the same device.
pub struct Device {
    name: CString,
    description: CString,
    backend: Box<dyn Backend>,
}

impl Device {
    /// The device called "native", "checked", "strict", "strict:OPTIONS", "apple" or "apple:N"; or
    /// "auto", which is the one that `BEDPLATE_METAL_DEVICE` names, else native where there is a
    /// compiler, else checked.
    ///
    /// A passing shortage is an error, and never a reason for "auto" to take checked.
    pub fn find(name: &str) -> Result<&'static Self> {
        if name != "auto" {
            return open(parse(name)?);
        }
        let chosen = env::var_os(DEVICE_VARIABLE).unwrap_or_default();
        match &*chosen.to_string_lossy() {
            "" | "auto" => native_or_checked(),
            name => parse(name)
                .and_then(open)
                .map_err(|error| error.about(DEVICE_VARIABLE)),
        }
    }

    /// Every device that can be opened on this machine, but for strict. Programs run their kernels
    /// on each of these, and strict refuses kernels that the others run.
    pub fn all() -> Vec<&'static Self> {
        let gpus = (0..apple::count()).map(Choice::Apple);
        let choices = [Choice::Native, Choice::Checked].into_iter().chain(gpus);
        choices.filter_map(|choice| open(choice).ok()).collect()
    }

    /// Gives `backend` a name.
    pub(crate) fn new(name: &str, backend: Box<dyn Backend>) -> Self {
        let c_string = |text: &str| CString::new(text.replace('\0', " ")).unwrap_or_default();
        Self {
            name: c_string(name),
            description: c_string(&backend.description()),
            backend,
        }
    }

    /// The name that finds it, which is never "auto".
    pub fn name(&self) -> &CStr {
        &self.name
    }

    /// One line for people: the compiler, or the name of the GPU.
    pub fn description(&self) -> &CStr {
        &self.description
    }

    /// What it allows.
    pub fn limits(&self) -> Limits {
        self.backend.limits()
    }

    /// How much memory its buffers may take: what Metal recommends for a GPU, and otherwise the
    /// machine's, or the limit of this process's cgroup.
    pub fn memory_bytes(&self) -> u64 {
        self.backend.memory_bytes()
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

fn parse(name: &str) -> Result<Choice> {
    if let Some(options) = name.strip_prefix("strict:") {
        return Ok(Choice::Strict(options.to_owned()));
    }
    let gpu = name
        .strip_prefix("apple:")
        .and_then(|index| index.parse().ok());
    match (name, gpu) {
        ("native", _) => Ok(Choice::Native),
        ("checked", _) => Ok(Choice::Checked),
        ("strict", _) => Ok(Choice::Strict(String::new())),
        ("apple", _) => Ok(Choice::Apple(0)),
        (_, Some(index)) => Ok(Choice::Apple(index)),
        _ => bail!(
            InvalidArgument,
            "there is no device called {name:?}; use \"auto\", \"native\", \"checked\", \
             \"strict\" or \"apple\""
        ),
    }
}

fn native_or_checked() -> Result<&'static Device> {
    /// When native last failed, in seconds since 1970. Relaxed: no other data depends on it.
    static FAILED_AT: AtomicU64 = AtomicU64::new(0);
    if let Some(native) = OPENED.get(&Choice::Native) {
        return Ok(native);
    }
    let now = || UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
    if now().abs_diff(FAILED_AT.load(Ordering::Relaxed)) >= RETRY_SECONDS {
        match open(Choice::Native) {
            // The caller would keep its kernels on an interpreter that is far slower. Nor does
            // anyone want that who has named a compiler.
            Err(error) if !error.is_transient() && chosen_compiler().is_none() => {}
            opened => return opened,
        }
        FAILED_AT.store(now(), Ordering::Relaxed);
    }
    open(Choice::Checked)
}

fn open(choice: Choice) -> Result<&'static Device> {
    if let Some(device) = OPENED.get(&choice) {
        return Ok(device);
    }
    let device = match &choice {
        Choice::Native => Device::new("native", Box::new(NativeDevice::open()?)),
        Choice::Checked => Device::new("checked", Box::new(Interpreter::checked())),
        Choice::Strict(options) => {
            let name = format!("strict:{options}");
            let name = name.strip_suffix(':').unwrap_or(&name);
            Device::new(name, Box::new(Interpreter::strict(options)?))
        }
        Choice::Apple(0) => Device::new("apple", apple::open(0)?),
        Choice::Apple(index) => Device::new(&format!("apple:{index}"), apple::open(*index)?),
    };
    Ok(OPENED.insert(choice, device))
}
