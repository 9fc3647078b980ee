//! A launch inside another session, such as `cudabox check` in a Makefile under `cudabox run make`.
//!
//! The outer session holds the lease and has made the box. So the inner launch takes no lease, and
//! uses the outer session's GPUs. It makes a second box only if its flags require that.

use std::collections::BTreeSet;
use std::{env, fs};

use super::GpuSurvey;
use crate::config::{GpuId, Request, RuntimeChoice, Settings};
use crate::lease::{self, GpuKey, SessionId};
use crate::plan::SESSION_VARIABLE;
use crate::probe::machine::Machine;
use crate::protocol::inside;

#[derive(Clone)]
pub(super) struct OuterSession {
    gpus: BTreeSet<GpuKey>,
}

impl OuterSession {
    pub fn probe() -> Option<Self> {
        let gpus = match fs::read(inside::GPUS) {
            Ok(json) => serde_json::from_slice(&json).ok()?,
            // A session with no box sets a variable instead. The variable can outlive that session
            // or reach another machine, so it counts only if the session holds a lease here.
            Err(_) => {
                let id = u32::from_str_radix(&env::var(SESSION_VARIABLE).ok()?, 16).ok()?;
                Some(lease::read_table().held_by_session(SessionId(id)))
                    .filter(|it| !it.is_empty())?
            }
        };
        Some(Self { gpus })
    }

    /// The settings of the inner launch. What the files say about the box and its GPUs is left out,
    /// because the outer launch has already applied that.
    pub fn inner_settings(files: Settings, flags: Settings) -> Settings {
        let needs_box = flags.has_image()
            || flags.network.is_some()
            || flags.tmp.is_some()
            || !flags.mounts.is_empty();
        let Settings { project, toolchain, mirror, env, .. } = files;
        let runtime = (!needs_box).then_some(RuntimeChoice::None);
        Settings { project, toolchain, mirror, env, runtime, ..Settings::default() }.then(flags)
    }

    /// A survey of only the outer session's GPUs. By default, the inner launch gets them all.
    pub fn survey(&self, mut machine: Machine, settings: &Settings) -> GpuSurvey {
        machine.gpus.retain(|gpu| self.gpus.contains(&GpuKey::of(gpu)));
        let uuids = machine.gpus.iter().flat_map(|gpu| &gpu.uuid);
        let all: Vec<_> = uuids.map(|uuid| GpuId::Uuid(uuid.0.clone())).collect();
        let default = if all.is_empty() { Request::None } else { Request::Named(all) };
        let gpus = Some(settings.gpus.clone().unwrap_or(default));
        GpuSurvey::new(machine, &Settings { gpus, ..Settings::default() }).already_granted()
    }
}
