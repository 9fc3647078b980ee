//! Turns a machine of `fixtures/machines.yaml` into answers for the stand-in NVML.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub driver: Option<String>,
    pub pick: Option<String>,
    pub gpus: Vec<Gpu>,
}

type Processes = Vec<(Option<String>, i32)>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpu {
    pub state: String,
    name: Option<String>,
    capability: Option<String>,
    minor: Option<usize>,
    memory: Option<i32>,
    display: bool,
    graphics: Processes,
    compute: Processes,
    answers: BTreeMap<String, String>,
}

pub fn all() -> BTreeMap<String, Machine> {
    serde_yaml::from_str(include_str!("../../fixtures/machines.yaml")).unwrap()
}

/// Unique to each `owner`, so that tests do not hold one another's GPUs.
pub fn uuid(owner: u32, index: usize) -> String {
    format!("GPU-ab{index:02}cdef-0000-4000-8000-{owner:012}")
}

/// A PCI address that no real card has.
pub fn pci(index: usize) -> String {
    format!("00ab:{:02x}:00.0", 0x21 + index)
}

impl Machine {
    pub fn answers(&self, owner: u32) -> String {
        let driver = self.driver.as_deref().unwrap_or("580.95.05");
        let cuda = match driver[..3].parse().unwrap() {
            580.. => 13000,
            525.. => 12020,
            _ => 11040,
        };
        let count = self.gpus.len();
        let mut text = format!(
            "driver.init=0\ndriver.version={driver}\ndriver.cuda={cuda}\ndriver.count={count}\n"
        );
        // Above any real PID.
        let mut pids = 5_000_000..;
        for (index, gpu) in self.gpus.iter().enumerate() {
            let mut list = |processes: &Processes| {
                let mut list = String::new();
                for ((name, memory), pid) in processes.iter().zip(&mut pids) {
                    write!(list, "{pid}:{memory} ").unwrap();
                    name.iter().for_each(|name| writeln!(text, "pid{pid}.name={name}").unwrap());
                }
                list
            };
            let total = gpu.memory.unwrap_or(24_000);
            let used: i32 = gpu.graphics.iter().chain(&gpu.compute).map(|it| it.1).sum();
            let usual = [
                ("handle", "0".into()),
                ("uuid", uuid(owner, index)),
                ("name", gpu.name.clone().unwrap_or("Simulated GPU".into())),
                ("pci", format!("0000{}", pci(index).to_uppercase())),
                ("minor", gpu.minor.unwrap_or(index).to_string()),
                ("capability", gpu.capability.clone().unwrap_or("8.6".into())),
                ("memory", format!("{} {total}", total - used)),
                ("display", u8::from(gpu.display).to_string()),
                ("mode", "0".into()),
                ("graphics", list(&gpu.graphics)),
                ("compute", list(&gpu.compute)),
            ];
            let special = gpu.answers.iter().map(|(key, value)| (key.as_str(), value.clone()));
            for (question, answer) in usual.into_iter().chain(special) {
                writeln!(text, "{index}.{question}={answer}").unwrap();
            }
        }
        text
    }
}
