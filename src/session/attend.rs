//! Stands in for the command towards the user's shell: its keys, signals, stops and status.

use std::io;

use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet};
use rustix::process::Signal;

use super::Inherited;
use super::ending::{Ending, Interrupt};
use super::input::Input;
use super::terminal::{self, Relay};
use crate::error::Result;
use crate::plan::Manner;
use crate::protocol::{Channel, FromInit, Job, ToInit};
use crate::sys::poll::{readable, wait};
use crate::sys::signals::Signals;

/// Has init run a job, and returns when all that it started is dead. Fails if init vanishes.
pub fn job(
    channel: &Channel,
    job: &Job,
    manner: Manner,
    inherited: &Inherited,
    signals: &mut Signals,
) -> io::Result<Result<Ending>> {
    let on_terminal = terminal::streams_to_relay(manner.interactive);
    let mut relay = Relay::default();
    if !on_terminal.is_empty() {
        channel.send(&ToInit::OpenTerminal, terminal::as_model().as_slice())?;
        match channel.receive()? {
            (FromInit::Ended(outcome), _) => return Ok(outcome.map(Ending::from)),
            (_, mut master) => relay = Relay::new(master.pop(), &on_terminal)?,
        }
    }
    relay.typing = manner.moves_typed_ptys.then(Default::default);
    let mut input = Input::watched_if(manner.ends_with_input && !relay.is_open());
    let (inheritance, descriptors) = inherited.bequeath(&on_terminal);
    channel.send(&ToInit::Start(job.clone().into(), inheritance.into()), &descriptors)?;

    // If init is gone, its last message or the lack of one says why.
    let forward = |signal: Signal| drop(channel.send(&ToInit::Signal(signal.as_raw()), &[]));
    let (mut asked_to_stop, mut was_signalled, mut interrupt) = (false, false, None);
    loop {
        let [keys, output, room] = relay.interests();
        let interests =
            [readable(channel), readable(signals), keys, output, room, input.interest()];
        let [message, _, keys, output, _, closed] =
            wait(interests, relay.timeout().or(input.timeout()))?;
        if input.is_abandoned(closed) {
            let _ = channel.send(&ToInit::Stop, &[]);
        }
        relay.pump(keys, output);
        for signal in signals.take() {
            match signal {
                Signal::CHILD => {}
                Signal::CONT => relay.resume(),
                Signal::WINCH if relay.is_open() => relay.resize(),
                signal => forward(signal),
            }
            asked_to_stop |= signal == Signal::TSTP;
            was_signalled |= signal == Signal::INT;
        }
        if !message {
            continue;
        }
        match channel.receive()?.0 {
            FromInit::Ended(outcome) => {
                return Ok(outcome.map(|status| Ending { status, interrupt }));
            }
            FromInit::Interrupted if was_signalled => interrupt = Some(Interrupt::Forwarded),
            FromInit::Interrupted if relay.took_interrupt => interrupt = Some(Interrupt::Relayed),
            // Without a terminal, whoever stopped the command can also continue it.
            FromInit::Stopped if asked_to_stop || relay.is_open() => {
                relay.release();
                suspend(!std::mem::take(&mut asked_to_stop))?;
                relay.resume();
                forward(Signal::CONT);
            }
            _ => {}
        }
    }
}

/// Stops until the shell continues us. A key typed in the box stops the whole job, as it would
/// have outside. With no shell to continue us the kernel discards SIGTSTP, unlike SIGSTOP.
fn suspend(whole_job: bool) -> io::Result<()> {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs no code of ours.
    let caught = unsafe { signal::sigaction(signal::SIGTSTP, &default) }?;
    if whole_job {
        rustix::process::kill_current_process_group(Signal::TSTP)?;
    } else {
        signal::raise(signal::SIGTSTP)?;
    }
    // SAFETY: this puts back the very action that was there.
    unsafe { signal::sigaction(signal::SIGTSTP, &caught) }?;
    Ok(())
}
