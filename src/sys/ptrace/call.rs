//! Makes another process's thread perform one system call, and then go on as before.

use std::os::unix::fs::FileExt;

use proc_maps::get_process_maps;
use rustix::process::Pid;

use super::{Registers, Status, detach, request, stop, wait_for};
use crate::sys::fs::process_memory;

/// Arm keeps the state of an interrupted call outside the registers that are saved here.
pub const CAN_CALL: bool = cfg!(target_arch = "x86_64");

/// The instruction that makes a system call.
#[cfg(target_arch = "x86_64")]
const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];
#[cfg(target_arch = "aarch64")]
const SYSTEM_CALL: [u8; 4] = 0xd400_0001_u32.to_le_bytes();

/// A stop at the start or the end of a system call.
const AT_CALL: Status = Status::Signal(libc::SIGTRAP | 0x80);

/// If a signal arrives first, the thread gets it and does not make the call.
pub fn call_in(thread: Pid, number: i64, arguments: [u64; 2]) -> Option<()> {
    let instruction = system_call_instruction(thread)?;
    request(libc::PTRACE_SEIZE, thread, libc::PTRACE_O_TRACESYSGOOD).ok()?;
    let (_, mut status) = stop([thread]).pop()?;
    let saved = Registers::of(thread);
    let calling = saved.and_then(|it| it.for_call(instruction, number, arguments));
    let mut stops_left = if calling.and_then(|it| it.set(thread)).is_some() { 2 } else { 0 };
    while stops_left > 0 && matches!(status, Status::Other | Status::Suspended | AT_CALL) {
        request(libc::PTRACE_SYSCALL, thread, 0).ok()?;
        status = wait_for(thread);
        stops_left -= u8::from(status == AT_CALL);
    }
    saved.and_then(|it| it.set(thread));
    // The kernel restarts the thread's own interrupted call only after an ordinary stop.
    if status == AT_CALL {
        request(libc::PTRACE_INTERRUPT, thread, 0).ok()?;
        request(libc::PTRACE_CONT, thread, 0).ok()?;
        status = wait_for(thread);
    }
    detach(thread, status);
    Some(())
}

/// The address of a [`SYSTEM_CALL`] in the library that the kernel gives to every process.
fn system_call_instruction(thread: Pid) -> Option<u64> {
    let ranges = get_process_maps(thread.as_raw_pid()).ok()?;
    let library = ranges.iter().find(|it| it.filename() == Some("[vdso]".as_ref()))?;
    let mut code = vec![0; library.size()];
    process_memory(thread)?.read_exact_at(&mut code, library.start() as u64).ok()?;
    Some((library.start() + memchr::memmem::find(&code, &SYSTEM_CALL)?) as u64)
}

impl Registers {
    #[cfg(target_arch = "x86_64")]
    fn for_call(self, rip: u64, number: i64, [rdi, rsi]: [u64; 2]) -> Option<Self> {
        // With this `orig_rax`, the kernel does not restart an interrupted call yet.
        let (rax, orig_rax) = (number as u64, u64::MAX);
        Some(Self(libc::user_regs_struct { rip, rax, orig_rax, rdi, rsi, ..self.0 }))
    }

    #[cfg(target_arch = "aarch64")]
    fn for_call(self, _instruction: u64, _number: i64, _arguments: [u64; 2]) -> Option<Self> {
        None
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use rustix::process::{Signal, kill_process};

    use super::*;
    use crate::sys::fs::process_status as status;

    /// `cat` is waiting in `read`, and would fail if that call were not restarted.
    #[test]
    fn a_waiting_or_suspended_process_makes_the_call_and_goes_on() {
        let mut cat = Command::new("cat");
        let mut cat = cat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (pid, mut input) = (Pid::from_child(&cat), cat.stdin.take().unwrap());
        let wait_until = |state| while !status(pid, "State").unwrap().starts_with(state) {};
        for (signal, state, mask) in [(Signal::CONT, 'S', 0o123), (Signal::STOP, 'T', 0o456)] {
            input.write_all(b"+").unwrap();
            cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            kill_process(pid, signal).unwrap();
            wait_until(state);
            call_in(pid, libc::SYS_umask, [mask, 0]).unwrap();
            assert_eq!(status(pid, "Umask").unwrap(), format!("{mask:04o}"));
            wait_until(state);
        }
        kill_process(pid, Signal::CONT).unwrap();
        drop(input);
        assert!(cat.wait().unwrap().success());
    }
}
