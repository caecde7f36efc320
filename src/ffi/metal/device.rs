//! Devices and their buffers.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use bedplate_base::error::{Result, error};
use bedplate_metal::{Buffer, Device};

use crate::ffi::guard;
use crate::ffi::pointers::{self, Extensible, required};
use crate::ffi::status::bedplate_status;

/// Memory from a device's allocator, which knows its size.
pub struct bedplate_metal_buffer(pub(super) Buffer);

/// What a device is, and what it allows. Its strings last for good.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_metal_device_info {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// The name that finds this device: such as "native" or "apple:1". It includes any options.
    pub name: *const c_char,
    /// One line for people, such as the compiler or the GPU's model.
    pub description: *const c_char,
    /// Argument slots: a kernel needs one per buffer, and one for all its scalars.
    pub slots: usize,
    /// The most threads in a group.
    pub threads_per_group: usize,
    /// The most threadgroup memory that a kernel may declare, in bytes.
    pub threadgroup_bytes: usize,
    /// Threads per SIMD group.
    pub simd_width: usize,
    /// How much memory its buffers may take: what Metal recommends for a GPU, and otherwise the
    /// machine's, or the limit of this process's cgroup.
    pub memory_bytes: usize,
}

// SAFETY: `repr(C)`, starts with its size, and has only pointer-sized plain fields.
unsafe impl Extensible for bedplate_metal_device_info {}

/// # Safety
/// `name` is null or a NUL-terminated string.
pub(super) unsafe fn find(name: *const c_char) -> Result<&'static Device> {
    // SAFETY: the caller's promise is passed on.
    Device::find(unsafe { pointers::optional_text(name, "device") }?.unwrap_or("auto"))
}

fn describe(device: &'static Device) -> bedplate_metal_device_info {
    let limits = device.limits();
    bedplate_metal_device_info {
        struct_size: 0,
        name: device.name().as_ptr(),
        description: device.description().as_ptr(),
        slots: limits.slots,
        threads_per_group: limits.threads_per_group as usize,
        threadgroup_bytes: limits.threadgroup_bytes,
        simd_width: limits.simd_width as usize,
        memory_bytes: device.memory_bytes().try_into().unwrap_or(usize::MAX),
    }
}

/// Describes the device of that name. Every `device` argument is one of these names:
///
/// "native"   compiles kernels for this CPU. It does not check them: a module run on it is trusted.
/// "checked"  interprets kernels, and reports their faults as BEDPLATE_ERROR_KERNEL_FAULT.
/// "strict"   is checked with every rule on, and needs clang. "strict:KEY=VALUE,..." gives it options.
/// "apple"    a Mac's first GPU; "apple:1" is its second. This device has never been run.
/// "auto"     or null: the one that BEDPLATE_METAL_DEVICE names, else native where there is a
///            compiler, else checked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_metal_device_find(
    device: *const c_char,
    info: *mut bedplate_metal_device_info,
) -> bedplate_status {
    // SAFETY: the caller promises a string or null, and a report struct.
    guard::status(|| unsafe { pointers::write_report(info, describe(find(device)?), "info") })
}

/// Describes one of the devices that work on this machine, counting from 0. Strict is left out.
///
/// Past the last it gives BEDPLATE_ERROR_INDEX_OUT_OF_RANGE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_metal_device_at(
    index: usize,
    info: *mut bedplate_metal_device_info,
) -> bedplate_status {
    guard::status(|| {
        let devices = Device::all();
        let device = devices.get(index).ok_or_else(|| {
            error!(
                IndexOutOfRange,
                "there is no device {index}; there are {}",
                devices.len()
            )
        })?;
        // SAFETY: the caller promises a report struct.
        unsafe { pointers::write_report(info, describe(device), "info") }
    })
}

/// Allocates `length` zeros. Any device can use the buffer; a GPU uses its own without copying.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_metal_buffer_create(
    device: *const c_char,
    length: usize,
    out: Option<&mut MaybeUninit<Box<bedplate_metal_buffer>>>,
) -> bedplate_status {
    guard::status(|| {
        let out = required(out, "out")?;
        // SAFETY: the caller promises a string or null.
        let device = unsafe { find(device) }?;
        out.write(Box::new(bedplate_metal_buffer(Buffer::new(
            device, length,
        )?)));
        Ok(())
    })
}

/// The buffer's length in bytes; 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_metal_buffer_length(buffer: Option<&bedplate_metal_buffer>) -> usize {
    guard::value_or(0, || {
        Ok(required(buffer, "buffer")?.0.binding().bytes().len())
    })
}

/// The buffer's bytes, aligned to 64. Leave them alone while queued work uses the buffer.
///
/// Null for a null or empty buffer.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_metal_buffer_data(
    buffer: Option<&bedplate_metal_buffer>,
) -> *mut c_void {
    guard::value_or(ptr::null_mut(), || {
        let binding = required(buffer, "buffer")?.0.binding();
        Ok(if binding.bytes().is_empty() {
            ptr::null_mut()
        } else {
            binding.start().cast()
        })
    })
}

/// Frees a buffer. Work that is already queued keeps its memory for as long as it needs it.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_metal_buffer_free(buffer: Option<Box<bedplate_metal_buffer>>) {
    guard::free(buffer);
}
