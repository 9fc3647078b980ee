//! Interprets `CUDA_VISIBLE_DEVICES`.

use crate::config::GpuId;
use crate::probe::gpu::Gpu;

/// A `CUDA_VISIBLE_DEVICES` that is set.
#[derive(Clone, Debug)]
pub struct Visible {
    pub text: String,
    ids: Vec<GpuId>,
}

impl Visible {
    pub fn from_environment(gpus: &[Gpu]) -> Option<Self> {
        let text = std::env::var_os("CUDA_VISIBLE_DEVICES")?;
        Some(Self::parse(&text.to_string_lossy(), gpus))
    }

    /// Like CUDA, stops reading at the first entry that names no GPU. A dead GPU may have any UUID.
    pub fn parse(text: &str, gpus: &[Gpu]) -> Self {
        let ids = text.split(',').map_while(|entry| entry.parse::<GpuId>().ok());
        let may_name = |id: &GpuId, gpu: &Gpu| {
            id.matches(gpu) || (gpu.uuid.is_none() && matches!(id, GpuId::Uuid(_)))
        };
        let ids = ids.take_while(|id| gpus.iter().any(|gpu| may_name(id, gpu)));
        Self { text: text.to_owned(), ids: ids.collect() }
    }

    pub fn lists(&self, gpu: &Gpu, all: &[Gpu]) -> bool {
        self.ids.iter().any(|id| id.covers(gpu, all))
    }

    /// The customary ways of saying "no GPU", as opposed to a mistake.
    pub fn hides_all(&self) -> bool {
        ["", "-1", "NoDevFiles"].contains(&self.text.trim())
    }
}
