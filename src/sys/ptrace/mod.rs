//! Traces threads with `ptrace`. Only the thread that has attached to them can make these calls.

mod call;

use std::io;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use rustix::process::Pid;

pub use self::call::{CAN_CALL, call_in};

/// How long a thread may take to stop. One that is in an uninterruptible call may never stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// The instruction that raises SIGTRAP.
#[cfg(target_arch = "x86_64")]
pub const BREAKPOINT: [u8; 1] = [0xcc];
#[cfg(target_arch = "aarch64")]
pub const BREAKPOINT: [u8; 4] = 0xd420_0000_u32.to_le_bytes();

/// Why a traced thread has stopped running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ended,
    /// It is about to receive this signal.
    Signal(i32),
    /// Its process has been suspended, as by Ctrl-Z.
    Suspended,
    /// It is about to make a system call that a seccomp filter has selected.
    SystemCall,
    /// It is about to end, and its memory can still be read.
    Exiting,
    /// Its process has executed another program.
    Executed,
    /// It has created a thread.
    Cloned,
    /// It was interrupted, is new, or has created a process.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Registers(libc::user_regs_struct);

#[derive(Clone, Copy)]
pub struct SignalInfo {
    /// The process that sent the signal, or `None` if the kernel raised it.
    pub sender: Option<u32>,
    pub address: Option<u64>,
}

/// Attaches to a thread, without stopping it.
pub fn attach(thread: Pid) -> io::Result<()> {
    request(libc::PTRACE_SEIZE, thread, 0)
}

/// Attaches to a process and to all that it starts. They are killed if the tracer ends.
pub fn attach_to_tree(process: Pid) -> io::Result<()> {
    let children = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
    let events = libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT;
    let options = children | events | libc::PTRACE_O_EXITKILL;
    request(libc::PTRACE_SEIZE, process, options)
}

/// Lets a thread go on as it would without a tracer. A failure means that the thread is dead.
pub fn resume(thread: Pid, status: Status) {
    let _ = match status {
        Status::Ended => Ok(()),
        Status::Suspended => request(libc::PTRACE_LISTEN, thread, 0),
        _ => request(libc::PTRACE_CONT, thread, status.signal()),
    };
}

/// Lets a thread run one instruction, after which it gets SIGTRAP.
pub fn step(thread: Pid) {
    let _ = request(libc::PTRACE_SINGLESTEP, thread, 0);
}

/// For a thread that has got SIGTRAP after a [`step`] from `address`: whether it has run an
/// instruction there, and not a [`BREAKPOINT`].
pub fn has_stepped(thread: Pid, address: u64) -> bool {
    // Arm stays at a breakpoint. x86 moves on, and sends a signal that has no address.
    Registers::of(thread).is_some_and(|it| it.pc() != address)
        && signal_info(thread).is_some_and(|it| it.address.is_some())
}

/// Like [`resume`], and stops tracing the thread.
pub fn detach(thread: Pid, status: Status) {
    let _ = request(libc::PTRACE_DETACH, thread, status.signal());
}

/// Stops these traced threads, and returns the ones that have stopped or ended.
pub fn stop(threads: impl IntoIterator<Item = Pid>) -> Vec<(Pid, Status)> {
    let is_asked = |&thread: &Pid| request(libc::PTRACE_INTERRUPT, thread, 0).is_ok();
    let mut running: Vec<_> = threads.into_iter().filter(is_asked).collect();
    let (began, mut stopped) = (Instant::now(), Vec::new());
    while !running.is_empty() && began.elapsed() < STOP_TIMEOUT {
        std::thread::sleep(Duration::from_micros(200));
        running.retain(|&thread| poll(Some(thread)).map(|event| stopped.push(event)).is_none());
    }
    for &(thread, _) in stopped.iter().filter(|(_, status)| *status == Status::Other) {
        Registers::of(thread).and_then(Registers::with_call_restarted).map(|it| it.set(thread));
    }
    stopped
}

/// The next change of this traced thread, or of any, if there is one already.
pub fn poll(thread: Option<Pid>) -> Option<(Pid, Status)> {
    next_change(thread, libc::WNOHANG)
}

/// For a thread that is certain to stop or to end soon.
fn wait_for(thread: Pid) -> Status {
    next_change(Some(thread), 0).map_or(Status::Ended, |(_, status)| status)
}

fn next_change(thread: Option<Pid>, flags: i32) -> Option<(Pid, Status)> {
    let mut raw = 0;
    let wanted = thread.map_or(-1, Pid::as_raw_pid);
    // SAFETY: the call only writes to `raw`.
    let changed = unsafe { libc::waitpid(wanted, &mut raw, libc::__WALL | flags) };
    let status = match (raw >> 16, libc::WSTOPSIG(raw)) {
        _ if !libc::WIFSTOPPED(raw) => Status::Ended,
        (0, signal) => Status::Signal(signal),
        (libc::PTRACE_EVENT_SECCOMP, _) => Status::SystemCall,
        (libc::PTRACE_EVENT_EXIT, _) => Status::Exiting,
        (libc::PTRACE_EVENT_EXEC, _) => Status::Executed,
        (libc::PTRACE_EVENT_CLONE, _) => Status::Cloned,
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Status::Suspended,
        _ => Status::Other,
    };
    Some((Pid::from_raw(changed.max(0))?, status))
}

/// For a thread that is [`Status::Exiting`]: whether SIGKILL is the cause.
pub fn is_killed(thread: Pid) -> bool {
    let mut status: libc::c_ulong = 0;
    // SAFETY: the call only writes to `status`.
    unsafe {
        libc::ptrace(libc::PTRACE_GETEVENTMSG, thread.as_raw_pid(), 0_usize, &raw mut status)
    };
    status == libc::SIGKILL as libc::c_ulong
}

/// The details of the signal that a thread is about to receive.
pub fn signal_info(thread: Pid) -> Option<SignalInfo> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the call fills in `info`, and `si_code` says which of its fields are in use.
    unsafe {
        let result =
            libc::ptrace(libc::PTRACE_GETSIGINFO, thread.as_raw_pid(), 0_usize, info.as_mut_ptr());
        let info = info.assume_init();
        (result == 0).then(|| SignalInfo {
            sender: (info.si_code <= 0).then(|| info.si_pid().unsigned_abs()),
            address: (1..libc::SI_KERNEL).contains(&info.si_code).then(|| info.si_addr() as u64),
        })
    }
}

impl Status {
    fn signal(self) -> i32 {
        if let Self::Signal(signal) = self { signal } else { 0 }
    }
}

impl Registers {
    /// Returns `None` unless the thread is stopped, and is a 64-bit one.
    pub fn of(thread: Pid) -> Option<Self> {
        let mut registers = MaybeUninit::<libc::user_regs_struct>::zeroed();
        let size = size_of_val(&registers);
        let mut buffer = libc::iovec { iov_base: registers.as_mut_ptr().cast(), iov_len: size };
        let set = libc::NT_PRSTATUS as usize;
        // SAFETY: the call writes at most `size` bytes, and any bytes are valid registers.
        unsafe {
            let result =
                libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw_pid(), set, &raw mut buffer);
            (result == 0 && buffer.iov_len == size).then(|| Self(registers.assume_init()))
        }
    }

    /// Returns `None` unless the thread is stopped.
    pub fn set(mut self, thread: Pid) -> Option<()> {
        let buffer =
            libc::iovec { iov_base: (&raw mut self.0).cast(), iov_len: size_of_val(&self.0) };
        let (pid, set) = (thread.as_raw_pid(), libc::NT_PRSTATUS as usize);
        // SAFETY: the call only reads the registers that `buffer` points to.
        (unsafe { libc::ptrace(libc::PTRACE_SETREGSET, pid, set, &raw const buffer) } == 0)
            .then_some(())
    }
}

#[cfg(target_arch = "x86_64")]
impl Registers {
    pub fn pc(&self) -> u64 {
        self.0.rip
    }

    pub fn sp(&self) -> u64 {
        self.0.rsp
    }

    /// For a thread that has hit a [`BREAKPOINT`], the registers that it had just before.
    pub fn before_breakpoint(self) -> Self {
        Self(libc::user_regs_struct { rip: self.0.rip.wrapping_sub(1), ..self.0 })
    }

    pub fn for_unwinding(&self) -> framehop::UnwindRegsNative {
        framehop::UnwindRegsNative::new(self.0.rip, self.0.rsp, self.0.rbp)
    }

    /// The registers at the call, for a thread that has just called a function.
    pub fn of_caller(&self, read: impl FnOnce(u64) -> Option<u64>) -> Option<Self> {
        let (rip, rsp) = (read(self.0.rsp)?.checked_sub(1)?, self.0.rsp.checked_add(8)?);
        Some(Self(libc::user_regs_struct { rip, rsp, ..self.0 }))
    }

    /// The first two arguments, for a thread that has just called a function.
    pub fn arguments(&self) -> [u64; 2] {
        [self.0.rdi, self.0.rsi]
    }

    /// The buffer's address and size, for a thread that is about to call `write`.
    pub fn written_buffer(&self) -> (u64, u64) {
        (self.0.rsi, self.0.rdx)
    }

    /// A stop makes a few calls, such as `epoll_wait`, fail with EINTR. With these registers the
    /// kernel makes the call again, unless a signal's handler runs.
    fn with_call_restarted(self) -> Option<Self> {
        const RESTART_IF_NO_HANDLER: i64 = -514;
        let is_repeatable =
            ![-1, libc::SYS_close, libc::SYS_connect].contains(&(self.0.orig_rax as i64));
        let restarted = libc::user_regs_struct { rax: RESTART_IF_NO_HANDLER as u64, ..self.0 };
        (is_repeatable && self.0.rax as i64 == -i64::from(libc::EINTR)).then_some(Self(restarted))
    }

    /// True if the thread is known to have been stopped outside any system call.
    pub fn was_computing(&self) -> bool {
        self.0.orig_rax == u64::MAX
    }

    /// What `pthread_self` returns in the thread.
    pub fn pthread(&self) -> Option<u64> {
        Some(self.0.fs_base)
    }
}

#[cfg(target_arch = "aarch64")]
impl Registers {
    pub fn pc(&self) -> u64 {
        self.0.pc
    }

    pub fn sp(&self) -> u64 {
        self.0.sp
    }

    pub fn before_breakpoint(self) -> Self {
        self
    }

    pub fn for_unwinding(&self) -> framehop::UnwindRegsNative {
        framehop::UnwindRegsNative::new(self.0.regs[30], self.0.sp, self.0.regs[29])
    }

    pub fn of_caller(&self, _read: impl FnOnce(u64) -> Option<u64>) -> Option<Self> {
        Some(Self(libc::user_regs_struct { pc: self.0.regs[30].checked_sub(1)?, ..self.0 }))
    }

    pub fn arguments(&self) -> [u64; 2] {
        [self.0.regs[0], self.0.regs[1]]
    }

    pub fn written_buffer(&self) -> (u64, u64) {
        (self.0.regs[1], self.0.regs[2])
    }

    /// On Arm, the call's result has replaced its first argument.
    fn with_call_restarted(self) -> Option<Self> {
        None
    }

    pub fn was_computing(&self) -> bool {
        false
    }

    pub fn pthread(&self) -> Option<u64> {
        None
    }
}

fn request(request: libc::c_uint, thread: Pid, data: i32) -> io::Result<()> {
    // SAFETY: the requests that this module passes take a number, and no pointer.
    let result = unsafe { libc::ptrace(request, thread.as_raw_pid(), 0_usize, data as usize) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
