//! Finding GPUs, and the objects that Metal keeps for each.

use bedplate_base::error::{Error, ErrorKind, Result, bail, error};
use bedplate_base::fork::Generation;
use dispatch2::DispatchData;
use objc2::available;
use objc2::rc::{Retained, autoreleasepool};
use objc2_foundation::{NSError, NSString};
use objc2_metal::{
    MTLCommandQueue, MTLCompileOptions, MTLCopyAllDevices, MTLDevice, MTLGPUFamily,
    MTLLanguageVersion, MTLLibrary,
};

use super::memory::{Allocations, Object, SharedBuffer};
use crate::device::backend::{Code, Limits};

/// The number of GPUs that Metal offers.
pub fn count() -> usize {
    autoreleasepool(|_| MTLCopyAllDevices().len())
}

pub(super) struct Gpu {
    opened_in: Generation,
    pub name: String,
    pub limits: Limits,
    pub device: Object<dyn MTLDevice>,
    pub queue: Object<dyn MTLCommandQueue>,
    pub allocations: Allocations,
}

impl Gpu {
    /// The GPU at `index` in Metal's list.
    pub fn open(index: usize) -> Result<Self> {
        autoreleasepool(|_| {
            let devices = MTLCopyAllDevices();
            let Some(device) = devices.iter().nth(index) else {
                bail!(
                    Device,
                    "there is no GPU {index}; Metal lists {}",
                    devices.len()
                );
            };
            let queue = device.newCommandQueue();
            Ok(Self {
                opened_in: Generation::current(),
                queue: queue.ok_or_else(|| error!(Device, "GPU {index} gave no command queue"))?,
                name: device.name().to_string(),
                limits: Limits {
                    threads_per_group: saturated(device.maxThreadsPerThreadgroup().width),
                    threadgroup_bytes: device.maxThreadgroupMemoryLength(),
                    ..Limits::APPLE_GPU
                },
                allocations: Allocations::default(),
                device,
            })
        })
    }

    /// Metal's connection to the driver does not survive a fork.
    pub fn check_process(&self) -> Result<()> {
        if !self.opened_in.is_current() {
            bail!(
                Forked,
                "Metal cannot be used in a forked child; start the process anew instead"
            );
        }
        Ok(())
    }

    /// A buffer of `length` zeros.
    pub fn allocate(&self, length: usize) -> Result<SharedBuffer> {
        self.check_process()?;
        SharedBuffer::zeroed(&self.device, length)
    }

    /// Compiles source, or loads a metallib.
    pub fn library(&self, code: Code<'_>) -> Result<Object<dyn MTLLibrary>, Retained<NSError>> {
        let source = match code {
            Code::Metallib(binary) => {
                return self
                    .device
                    .newLibraryWithData_error(&DispatchData::from_bytes(binary));
            }
            Code::Source(source) => NSString::from_str(source.text()),
        };
        let options = MTLCompileOptions::new();
        options.setLanguageVersion(self.language_version());
        // Its replacement, `setMathMode`, needs macOS 15.
        #[allow(deprecated)]
        options.setFastMathEnabled(true);
        self.device
            .newLibraryWithSource_options_error(&source, Some(&options))
    }

    /// The version that TVM's runtime chooses. `bfloat` needs 3.1, and `atomic<float>` 3.0.
    fn language_version(&self) -> MTLLanguageVersion {
        if available!(macos = 26.0) && self.device.supportsFamily(MTLGPUFamily::Metal4) {
            MTLLanguageVersion::Version4_0
        } else if available!(macos = 14.0) {
            MTLLanguageVersion::Version3_1
        } else if available!(macos = 13.0) {
            MTLLanguageVersion::Version3_0
        } else {
            MTLLanguageVersion::Version2_3
        }
    }
}

pub(super) fn metal_error(kind: ErrorKind, cause: &NSError) -> Error {
    let (text, domain, code) = (cause.localizedDescription(), cause.domain(), cause.code());
    Error::new(kind, format!("{text} ({domain} {code})"))
}

pub(super) fn saturated(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}
