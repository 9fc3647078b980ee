//! Suggests remedies to a user whose GPUs all drive a display.

use super::choice::Permissions;
use super::state::{GpuStatus, Preemption};
use crate::error::Error;
use crate::probe::gpu::PciAddress;

/// The facts that decide which remedies work on this machine.
#[derive(Clone, Debug, Default)]
pub struct Desktop {
    /// A graphics card that is not NVIDIA's, and could drive the display instead.
    pub integrated: Option<PciAddress>,
    /// Under WSL2, the desktop belongs to Windows, so Linux cannot move or close it.
    pub wsl: bool,
}

/// Offers `--allow-display` where it would help.
pub(super) fn offer_allow_display(
    error: Error,
    displays: &[&GpuStatus],
    permissions: Permissions,
    config_file: &str,
) -> Error {
    if displays.iter().all(|status| status.preemption == Some(Preemption::Freezes)) {
        return error.cause(
            "below compute capability 3.5 a breakpoint would freeze the desktop, \
             so --allow-display does not apply",
        );
    }
    if permissions.display {
        return error;
    }
    error
        .hint("to debug under the desktop, add --allow-display")
        .hint(format!("to allow that permanently, put `allow_display: true` in {config_file}"))
}

impl Desktop {
    /// Suggests changes after which a GPU would drive no display.
    pub(super) fn offer_changes(&self, mut error: Error) -> Error {
        let or = |error: &Error| if error.hints.is_empty() { "" } else { "or " };
        if let Some(address) = self.integrated.filter(|_| !self.wsl) {
            let or = or(&error);
            error = error
                .hint(format!(
                    "{or}move X to the other GPU, at {address}: plug the screens into it, put \
                     this in /etc/X11/xorg.conf, and log in again"
                ))
                .verbatim([
                    "Section \"Device\"",
                    "    Identifier \"integrated\"",
                    "    Driver \"modesetting\"",
                    &format!("    BusID \"{}\"", bus_id(address)),
                    "EndSection",
                    "Section \"ServerFlags\"",
                    "    Option \"AutoAddGPU\" \"off\"",
                    "EndSection",
                ]);
        }
        if !self.wsl {
            let or = or(&error);
            error = error.hint(format!(
                "{or}work from a text console: press Ctrl-Alt-F3, and close the desktop with \
                 `sudo systemctl stop display-manager`"
            ));
        }
        let or = or(&error);
        error.hint(format!("{or}debug on another machine: add --host NAME"))
    }
}

/// A PCI address as `xorg.conf` needs it: in decimal, although other tools use hexadecimal.
fn bus_id(PciAddress { domain, bus, device, function }: PciAddress) -> String {
    match domain {
        0 => format!("PCI:{bus}:{device}:{function}"),
        _ => format!("PCI:{bus}@{domain}:{device}:{function}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bus_id_is_decimal() {
        assert_eq!(bus_id("0000:c5:1f.0".parse().unwrap()), "PCI:197:31:0");
        assert_eq!(bus_id("0010:0a:00.1".parse().unwrap()), "PCI:10@16:0:1");
    }
}
