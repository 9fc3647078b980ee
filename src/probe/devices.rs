//! Finds the device nodes that a box needs, and checks that the user can open them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access, major};
use walkdir::WalkDir;

use super::gpu::{Gpu, Mig};
use super::user;
use crate::error::{Context, Error, Result};
use crate::sys::fs::{entries, file_name};

const CONTROL: &str = "/dev/nvidiactl";
const UVM: &str = "/dev/nvidia-uvm";
/// Under WSL2, this one node gives access to every GPU.
const DXG: &str = "/dev/dxg";

pub fn is_wsl() -> bool {
    Path::new(DXG).exists() && !Path::new(CONTROL).exists()
}

/// A Jetson with the Tegra driver. Jetson Thor has the ordinary driver, and so has the UVM node.
pub fn is_jetson() -> bool {
    ["/etc/nv_tegra_release", "/dev/nvmap"].iter().any(|it| Path::new(it).exists())
        && !Path::new(UVM).exists()
}

/// The node that a process must open to use any GPU.
pub fn control() -> &'static Path {
    Path::new(if is_wsl() { DXG } else { CONTROL })
}

/// The nodes that CUDA needs to compute on these GPUs. The nodes give no access to other GPUs,
/// except under WSL2.
pub fn for_gpus(gpus: &[&Gpu]) -> Result<Vec<PathBuf>> {
    if gpus.is_empty() {
        return Ok(Vec::new());
    }
    if is_wsl() {
        return Ok(vec![DXG.into()]);
    }
    let mut nodes = vec![CONTROL.into(), UVM.into()];
    nodes.extend(nodes_at("/dev/nvidia-uvm-tools"));
    for gpu in gpus {
        let minor = minor(gpu).ok_or_else(|| {
            Error::new(format!("NVML does not say which device node is GPU {}", gpu.label()))
                .hint("--runtime none needs no device node, but hides no GPU")
        })?;
        nodes.push(format!("/dev/nvidia{minor}").into());
        if let Some(mig) = &gpu.mig {
            nodes.extend(capability_nodes(minor, mig)?);
        }
    }
    Ok(nodes)
}

fn minor(gpu: &Gpu) -> Option<u32> {
    gpu.facts.as_ref().ok()?.minor
}

/// Creates the driver's nodes that do not exist yet, as after a boot. CUDA normally does this with
/// a setuid program, but setuid has no effect in a box.
pub fn make_missing(gpus: &[&Gpu]) {
    if for_gpus(gpus).unwrap_or_default().iter().all(|node| node.exists()) {
        return;
    }
    // `-u` selects the UVM module. `-c` creates the node with that minor number; 255 is the control
    // node.
    modprobe(&["-u".into(), "-c=0".into()]);
    for (gpu, minor) in gpus.iter().filter_map(|gpu| Some((gpu, minor(gpu)?))) {
        modprobe(&[format!("-c={minor}"), "-c=255".into()]);
        for name in gpu.mig.iter().flat_map(capability_names) {
            let file = format!("/proc/driver/nvidia/capabilities/gpu{minor}/mig/{name}/access");
            modprobe(&["-f".into(), file]);
        }
    }
}

/// Runs `nvidia-modprobe`, which loads the driver's modules. Returns false if that is not possible.
pub(super) fn modprobe(arguments: &[String]) -> bool {
    let mut command = Command::new("nvidia-modprobe");
    command.args(arguments);
    crate::sys::command::output(command).is_ok()
}

fn capability_names(mig: &Mig) -> [String; 2] {
    let instance = format!("gi{}", mig.gpu_instance);
    [instance.clone(), format!("{instance}/ci{}", mig.compute_instance)]
}

fn capability_nodes(minor: u32, mig: &Mig) -> Result<Vec<PathBuf>> {
    const TABLE: &str = "/proc/driver/nvidia-caps/mig-minors";
    let table =
        fs::read_to_string(TABLE).context(format!("cannot read {TABLE}")).map_err(|error| {
            error.hint("a container may hide it; --runtime none does not need it, but hides no GPU")
        })?;
    let node = |name: String| {
        let name = format!("gpu{minor}/{name}");
        let key = format!("{name}/access ");
        let number = table.lines().find_map(|line| line.strip_prefix(&key));
        let number = number.ok_or_else(|| {
            Error::new(format!("{TABLE} does not list {name}"))
                .hint("check with `nvidia-smi -L` that the instance still exists")
        })?;
        Ok(format!("/dev/nvidia-caps/nvidia-cap{}", number.trim()).into())
    };
    capability_names(mig).into_iter().map(node).collect()
}

/// The nodes for InfiniBand and GPUDirect, if the machine has them. A box that has a GPU also gets
/// those for NVLink between machines, and for GPUDirect Storage.
pub fn for_networking(has_gpu: bool) -> Vec<PathBuf> {
    let for_gpus = entries("/dev").into_iter().filter(|path| has_gpu && is_gpu_network(path));
    ["/dev/infiniband".into(), "/dev/gdrdrv".into()]
        .into_iter()
        .chain(for_gpus)
        .flat_map(nodes_at)
        .collect()
}

fn is_gpu_network(path: &Path) -> bool {
    let prefixes = ["/dev/nvidia-caps-imex-channels", "/dev/nvidia-fs"];
    prefixes.iter().any(|prefix| path.as_os_str().as_bytes().starts_with(prefix.as_bytes()))
}

/// Every GPU and display node, except those that are `given`.
pub fn graphics_except(given: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let is_large = |path: &PathBuf| {
        ["/dev/shm", "/dev/pts", "/dev/mqueue"].iter().any(|it| path == Path::new(it))
    };
    let all = entries("/dev")
        .into_iter()
        .filter(|it| !it.is_symlink() && !is_large(it))
        .flat_map(nodes_at);
    all.filter(|node| is_graphics(node) && !given.contains(node)).collect()
}

/// The nodes of the cards that are not among these GPUs.
pub fn other_cards(gpus: &[&Gpu]) -> Vec<PathBuf> {
    let number = |node: &PathBuf| file_name(node).strip_prefix("nvidia")?.parse::<u32>().ok();
    // The other instances of a MIG card share its node.
    let is_given = |number| gpus.iter().any(|gpu| minor(gpu) == Some(number) && gpu.mig.is_none());
    entries("/dev")
        .into_iter()
        .filter(|node| number(node).is_some_and(|it| !is_given(it)))
        .collect()
}

/// The node at a path, or the nodes in a directory.
fn nodes_at(path: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = WalkDir::new(path).sort_by_file_name().into_iter().flatten();
    entries
        .filter(|entry| entry.path().symlink_metadata().is_ok_and(|it| is_node(it.file_type())))
        .map(walkdir::DirEntry::into_path)
        .collect()
}

pub fn is_node(kind: fs::FileType) -> bool {
    kind.is_char_device() || kind.is_block_device()
}

/// The nodes that a `--device` names.
pub fn requested(path: &Path) -> Result<Vec<PathBuf>> {
    let refusal = format!("cannot pass the device {}", path.display());
    let real = path.canonicalize().context(&refusal);
    let nodes = nodes_at(real.map_err(|error| error.hint("check the path with `ls -l`"))?);
    if nodes.is_empty() {
        return Err(Error::new(refusal)
            .cause("it is not a device node, or a directory that contains one")
            .hint("a box already sees your files; --mount shows one at another path"));
    }
    if let Some(node) = nodes.iter().find(|node| is_graphics(node)) {
        return Err(Error::new(refusal)
            .cause(format!("{} is a GPU or display device", node.display()))
            .hint("choose GPUs with --gpu; a box never gets display devices"));
    }
    if let Some(node) = nodes.iter().find(|node| !node.starts_with("/dev")) {
        return Err(Error::new(refusal)
            .cause(format!("{} is not under /dev", node.display()))
            .hint("name the device's node under /dev"));
    }
    Ok(nodes)
}

pub fn is_gpu(node: &Path) -> bool {
    node.as_os_str().as_bytes().starts_with(b"/dev/nvidia") && !is_gpu_network(node)
}

/// Checks the major number as well as the name, because a node can be created under any name.
fn is_graphics(node: &Path) -> bool {
    const FRAMEBUFFER_NVIDIA_DRM: [u32; 3] = [29, 195, 226];
    let name = node.as_os_str().as_bytes();
    let prefixes = ["/dev/dri/", "/dev/fb", DXG];
    is_gpu(node)
        || prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
        || node.metadata().is_ok_and(|file| {
            file.file_type().is_char_device()
                && FRAMEBUFFER_NVIDIA_DRM.contains(&major(file.rdev()))
        })
}

/// Fails if the user cannot open the node. Without this check, CUDA would report only "unknown
/// error" or no GPU.
pub fn check(node: &Path) -> Result<()> {
    let Ok(file) = node.metadata() else {
        return Err(Error::new(format!("the driver's {} is missing", node.display())).hint(
            "install nvidia-modprobe, which makes the driver's nodes; in a container, pass it in",
        ));
    };
    // For a MIG capability node, read permission is enough.
    let needed = if node.starts_with("/dev/nvidia-caps") {
        Access::READ_OK
    } else {
        Access::READ_OK | Access::WRITE_OK
    };
    access(node, needed).map_err(|_| {
        let group = user::group_name(rustix::process::Gid::from_raw(file.gid()));
        Error::new(format!("you may not open {}", node.display()))
            .cause(format!("its mode is {:o} and its group is {group}", file.mode() & 0o777))
            .hint(format!("ask to join the group {group}, then log in again"))
    })
}
