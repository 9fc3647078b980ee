//! Lets a tracer see what a process writes to standard error, and no other system call.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// The kernel's `AUDIT_ARCH_*` for this machine. A 32-bit program numbers its calls differently.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

/// From now on, this process and its descendants stop for their tracer before each `write` to
/// standard error. Without a tracer such a call fails, so the tracer must outlive them.
pub fn trace_writes_to_stderr() -> io::Result<()> {
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
    let skip_unless = |value, count| instruction(BPF_JMP | BPF_JEQ | BPF_K, value, count);
    let mut filter = [
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
        skip_unless(libc::SYS_write as u32, 5),
        load(std::mem::offset_of!(libc::seccomp_data, arch)),
        skip_unless(ARCHITECTURE, 3),
        load(std::mem::offset_of!(libc::seccomp_data, args)),
        skip_unless(libc::STDERR_FILENO as u32, 1),
        instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_TRACE, 0),
        instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    // Without this flag, older kernels turn on a mitigation that slows the program.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the call only reads `program` and the filter that it points to.
    let result = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
