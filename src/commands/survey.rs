//! Probes the machine and judges its GPUs, for the verbs that report on them or choose one.

use crate::error::Result;
use crate::gpu::{self, Allowance, Chosen, Circumstances, Desktop, Request, Verdict, Visible};
use crate::host::machine::Machine;
use crate::host::{devices, display, pci};
use crate::settings::Settings;

pub struct Survey {
    pub machine: Machine,
    pub verdicts: Vec<Verdict>,
    circumstances: Circumstances,
}

impl Survey {
    pub fn of(machine: Machine) -> Self {
        let circumstances = Circumstances {
            visible: Visible::from_environment(&machine.gpus),
            x_is_running: display::x_is_running(),
        };
        Self { verdicts: gpu::judge(&machine.gpus, &circumstances), machine, circumstances }
    }

    pub fn choose(&self, settings: &Settings) -> Result<Chosen> {
        let request: Request = settings.gpus.clone().unwrap_or_default();
        let allowance = Allowance { display: settings.allow_display == Some(true) };
        let visible = self.circumstances.visible.as_ref();
        gpu::choose(&self.verdicts, &request, visible, allowance).map_err(|refusal| {
            let integrated = pci::integrated().map(|card| card.address);
            let desktop = Desktop { integrated, wsl: devices::is_wsl() };
            refusal.explain(&self.verdicts, allowance, &desktop)
        })
    }
}
