//! Launches one CUDA kernel using only the driver, so that `doctor` needs no compiler.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;

use crate::error::{Context, Error, Result};
use crate::probe::driver;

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
    let unusual = driver::UNUSUAL_DIRECTORIES.map(|it| Path::new(it).join(driver::CUDA));
    let path = unusual.into_iter().find(|it| it.exists()).unwrap_or_else(|| driver::CUDA.into());
    // SAFETY: the driver's library is made to be loaded in this way.
    let cuda = unsafe { Library::new(path) }.context("cannot load the CUDA driver")?;

    /// Calls a function of the driver API, given each argument's type and value.
    macro_rules! call {
        ($name:literal $(, $type:ty: $value:expr)*) => {{
            // SAFETY: each call below gives the signature that `cuda.h` declares for that name,
            // and passes pointers that are live or, where the API allows it, null.
            let status = unsafe {
                let function = cuda.get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes());
                function.context("the CUDA driver is incomplete")?($($value),*)
            };
            if status != 0 {
                return Err(Error::new(format!("{} failed with CUDA error {status}", $name)));
            }
        }};
    }
    let (mut device, mut context, mut module, mut kernel) = (0, null_mut(), null_mut(), null_mut());
    let name = format!("{NAME}\0");
    call!("cuInit", c_uint: 0);
    call!("cuDeviceGet", *mut c_int: &mut device, c_int: 0);
    call!("cuDevicePrimaryCtxRetain", *mut Handle: &mut context, c_int: device);
    call!("cuCtxSetCurrent", Handle: context);
    call!("cuModuleLoadData", *mut Handle: &mut module, *const c_char: PTX.as_ptr());
    call!("cuModuleGetFunction", *mut Handle: &mut kernel, Handle: module, *const u8: name.as_ptr());
    // One block of one thread, with no shared memory, stream or parameters.
    call!("cuLaunchKernel", Handle: kernel, c_uint: 1, c_uint: 1, c_uint: 1, c_uint: 1, c_uint: 1,
        c_uint: 1, c_uint: 0, Handle: null_mut(), *const Handle: null(), *const Handle: null());
    call!("cuCtxSynchronize");
    // The library must stay loaded, because its threads are still running.
    std::mem::forget(cuda);
    Ok(())
}
