//! Which CUDA releases can serve which drivers and cards.

use crate::probe::driver::Driver;
use crate::probe::gpu::{Capability, Release};

/// What a toolchain has to work with. Without a GPU, any toolchain does.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub driver: Option<Driver>,
    pub capabilities: Vec<Capability>,
    pub is_for_image: bool,
}

/// The release that first knew each generation, newest first.
const INTRODUCED: [(Capability, Release); 11] = [
    (Capability(12, 1), Release(12, 9)),
    (Capability(12, 0), Release(12, 8)),
    (Capability(11, 0), Release(13, 0)),
    (Capability(10, 3), Release(12, 9)),
    (Capability(10, 0), Release(12, 8)),
    (Capability(8, 9), Release(11, 8)),
    (Capability(8, 6), Release(11, 1)),
    (Capability(8, 0), Release(11, 0)),
    (Capability(7, 5), Release(10, 0)),
    (Capability(7, 0), Release(9, 0)),
    (Capability(6, 0), Release(8, 0)),
];

impl Target {
    /// Why a release cannot serve, worded to follow the tool's name and release.
    pub fn objection(&self, release: Release) -> Option<String> {
        // A driver serves every minor release of the major release that it knows.
        if let Some(driver) = self.driver.as_ref().filter(|driver| driver.cuda.0 < release.0) {
            return Some(format!(
                "is too new for driver {}, which goes up to CUDA {}",
                driver.version, driver.cuda.0
            ));
        }
        let oldest = match release.0 {
            13.. => Capability(7, 5),
            12 => Capability(5, 0),
            11 => Capability(3, 5),
            9 | 10 => Capability(3, 0),
            _ => Capability(0, 0),
        };
        self.capabilities.iter().find_map(|&card| {
            if card < oldest {
                return Some(format!(
                    "is too new for compute capability {card}: it starts at {oldest}"
                ));
            }
            let (_, first) = INTRODUCED.iter().find(|(generation, _)| card >= *generation)?;
            (release < *first).then(|| {
                format!("is too old for compute capability {card}, which needs CUDA {first}")
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_must_suit_both_the_driver_and_the_card() {
        for (driver, card, release, expected) in [
            (13, (9, 0), (13, 2), None),
            (13, (7, 0), (12, 9), None),
            (12, (8, 6), (12, 9), None),
            (11, (3, 5), (11, 4), None),
            (13, (7, 0), (13, 2), Some("too new for compute capability 7.0")),
            (12, (8, 6), (13, 2), Some("too new for driver")),
            (12, (3, 7), (12, 9), Some("too new for compute capability 3.7")),
            (13, (12, 0), (12, 4), Some("needs CUDA 12.8")),
            (13, (9, 0), (11, 7), Some("needs CUDA 11.8")),
        ] {
            let target = Target {
                driver: Some(Driver {
                    version: "x".into(),
                    cuda: Release(driver, 0),
                    directory: None,
                }),
                capabilities: vec![Capability(card.0, card.1)],
                is_for_image: false,
            };
            let objection = target.objection(Release(release.0, release.1));
            assert_eq!(objection.is_some(), expected.is_some(), "{card:?} {release:?}");
            assert!(objection.unwrap_or_default().contains(expected.unwrap_or_default()));
        }
    }
}
