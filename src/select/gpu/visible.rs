//! Interprets `CUDA_VISIBLE_DEVICES`.

use crate::config::GpuId;
use crate::probe::gpu::Gpu;

/// The value of `CUDA_VISIBLE_DEVICES`, and the GPUs that it lists.
#[derive(Clone, Debug)]
pub struct Visible {
    pub text: String,
    ids: Vec<GpuId>,
}

impl Visible {
    /// Like CUDA, ignores the list from the first entry that names no GPU. There is one exception.
    /// If the UUID of a failed GPU cannot be read, any UUID might name that GPU, so every UUID is
    /// accepted.
    pub fn parse(text: &str, gpus: &[Gpu]) -> Self {
        let ids = text.split(',').map_while(|entry| entry.parse::<GpuId>().ok());
        let may_name = |id: &GpuId, gpu: &Gpu| {
            id.matches(gpu) || (gpu.uuid.is_none() && matches!(id, GpuId::Uuid(_)))
        };
        let ids = ids.take_while(|id| gpus.iter().any(|gpu| may_name(id, gpu)));
        Self { text: text.to_owned(), ids: ids.collect() }
    }

    /// Keeps the user's own text for messages, if the list was parsed from another form of it.
    pub fn shown_as(self, text: &str) -> Self {
        Self { text: text.into(), ..self }
    }

    pub fn lists(&self, gpu: &Gpu, all: &[Gpu]) -> bool {
        self.ids.iter().any(|id| id.covers(gpu, all))
    }

    /// The position of the first entry that names the GPU.
    pub fn position(&self, gpu: &Gpu) -> Option<usize> {
        self.ids.iter().position(|id| id.matches(gpu))
    }

    /// Whether the value is one of the usual ways to say "no GPU", rather than a mistake.
    pub fn hides_all(&self) -> bool {
        ["", "-1", "NoDevFiles"].contains(&self.text.trim())
    }
}
