//! The queue of `send` clients. Only the first one's commands run, so two clients never mix.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use super::console::Console;
use super::protocol::{Commands, Ending, Reply};
use super::{Excerpt, State};
use crate::protocol::Channel;
use crate::sys::poll::{readable, wait};

#[derive(Default)]
pub struct Senders {
    queue: VecDeque<Sender>,
    /// What has been printed since the last reply, and has not been shown on a terminal.
    pub unread: Excerpt,
}

struct Sender {
    channel: Channel,
    /// The commands that have not been started.
    commands: VecDeque<String>,
    deadline: Option<Instant>,
    interrupts: bool,
    /// It has no commands, and waits for the next stop.
    only_waits: bool,
    /// One of its commands has been started, and the prompt has not come back yet.
    is_executing: bool,
}

impl Senders {
    pub fn add(&mut self, channel: Channel, Commands { commands, timeout, interrupts }: Commands) {
        self.queue.push_back(Sender {
            channel,
            only_waits: commands.is_empty(),
            commands: commands.into(),
            deadline: Instant::now().checked_add(timeout),
            interrupts,
            is_executing: false,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.queue.iter().filter_map(|sender| sender.deadline).min()
    }

    /// Starts the next command, and replies to the clients that are done. Call it after any change.
    pub fn advance(&mut self, console: &mut Console) {
        self.queue.retain(Sender::is_connected);
        // Another client's command is interrupted only while it lets the program run.
        let is_executing = self.queue.front().is_some_and(|sender| sender.is_executing);
        if self.queue.iter().any(|it| it.interrupts) && (console.is_running() || !is_executing) {
            console.interrupt();
        }
        while let Some(sender) = self.queue.front_mut().filter(|_| console.is_at_prompt()) {
            if console.is_running() && (sender.interrupts || sender.only_waits) {
                break;
            }
            sender.interrupts = false;
            if mem::take(&mut sender.is_executing) && console.has_failed {
                self.reply(0, Ending::Failed, &console.state);
            } else if !sender.commands.is_empty() && !console.clear_line() {
                break;
            } else if let Some(command) = sender.commands.pop_front() {
                sender.is_executing = true;
                console.execute(command);
            } else {
                self.reply(0, Ending::Done, &console.state);
            }
        }
        let is_late = |sender: &Sender| sender.deadline.is_some_and(|it| it <= Instant::now());
        while let Some(index) = self.queue.iter().position(is_late) {
            let sender = &mut self.queue[index];
            if sender.is_executing && console.cancel() {
                // That command counts among those that were never started.
                sender.commands.push_front(String::new());
            }
            self.reply(index, Ending::TimedOut, &console.state);
        }
    }

    pub fn end_all(&mut self, status: u8) {
        while !self.is_empty() {
            self.reply(0, Ending::SessionEnded(status), &State::default());
        }
    }

    fn reply(&mut self, index: usize, ending: Ending, state: &State) {
        let Some(Sender { channel, commands, .. }) = self.queue.remove(index) else { return };
        let output = if index == 0 { mem::take(&mut self.unread) } else { Excerpt::default() };
        let reply = Reply { ending, skipped: commands.len(), state: state.clone(), output };
        let _ = channel.send(&reply, &[]);
    }
}

impl Sender {
    /// A client sends nothing after its request, so its socket is readable only once it has closed.
    fn is_connected(&self) -> bool {
        !matches!(wait([readable(&self.channel)], Some(Duration::ZERO)), Ok([true]))
    }
}
