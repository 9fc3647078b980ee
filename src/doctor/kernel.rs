//! Launches one CUDA kernel using only the driver, so that `doctor` needs no compiler.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use crate::error::Result;
use crate::probe::driver::{call, load_cuda};

/// The hidden verb that runs [`launch_kernel`].
pub const KERNEL_VERB: &str = "box-kernel";
/// The kernel's name in [`PTX`].
pub const NAME: &str = "cudabox_doctor";

/// This code targets a very old card, so any driver can compile it for the installed card.
const PTX: &CStr = c"
.version 4.0
.target sm_30
.address_size 64
.visible .entry cudabox_doctor()
{
    ret;
}
";

type Handle = *mut c_void;

pub fn launch_kernel() -> Result<()> {
    let cuda = load_cuda()?;
    let (mut device, mut context, mut module, mut kernel) = (0, null_mut(), null_mut(), null_mut());
    let name = format!("{NAME}\0");
    call!(cuda, "cuInit", c_uint: 0);
    call!(cuda, "cuDeviceGet", *mut c_int: &mut device, c_int: 0);
    call!(cuda, "cuDevicePrimaryCtxRetain", *mut Handle: &mut context, c_int: device);
    call!(cuda, "cuCtxSetCurrent", Handle: context);
    call!(cuda, "cuModuleLoadData", *mut Handle: &mut module, *const c_char: PTX.as_ptr());
    call!(cuda, "cuModuleGetFunction", *mut Handle: &mut kernel, Handle: module, *const u8: name.as_ptr());
    // One block of one thread, with no shared memory, stream or parameters.
    call!(cuda, "cuLaunchKernel", Handle: kernel, c_uint: 1, c_uint: 1, c_uint: 1, c_uint: 1, c_uint: 1,
        c_uint: 1, c_uint: 0, Handle: null_mut(), *const Handle: null(), *const Handle: null());
    call!(cuda, "cuCtxSynchronize");
    Ok(())
}
