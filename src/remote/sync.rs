//! Copies a project to a folder of cudabox's own on the far machine. No output there is lost.

use std::ffi::OsString;
use std::io::{BufReader, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use sha2::{Digest, Sha256};

use super::connection::{Connection, Tty};
use super::protocol::{SessionState, read_message, write_message};
use super::replica::{Answer, Offer, Stamp};
use crate::error::{Context, Error, Result};
use crate::lease::SessionName;
use crate::probe::imports;
use crate::ui::{self, Ui};

/// A project and its copy.
pub struct Copy {
    pub near: PathBuf,
    pub far: PathBuf,
}

impl Copy {
    /// Where a near file is in the copy. One from outside the project goes to the top.
    pub fn of(&self, file: &Path) -> PathBuf {
        match file.strip_prefix(&self.near) {
            Ok(rest) => self.far.join(rest).components().collect(),
            Err(_) => self.far.join(OUTSIDERS).join(file.file_name().unwrap_or_default()),
        }
    }
}

const OUTSIDERS: &str = ".cudabox-programs";

impl Connection {
    /// `needed` go whether or not they are ignored, and even over a file that was changed there.
    pub fn sync(&self, project: &Path, cwd: &Path, needed: &[PathBuf], ui: Ui) -> Result<Copy> {
        if dirs::home_dir().is_some_and(|home| home.starts_with(project)) {
            return Err(Error::new(format!("refusing to copy all of {}", project.display()))
                .hint("start from your project's directory"));
        }
        let origin = Sha256::new().chain_update(rustix::system::uname().nodename().to_bytes());
        let hash = origin.chain_update(project.as_os_str().as_bytes()).finalize();
        let name = SessionName::after(project, u16::from_be_bytes([hash[0], hash[1]]));
        let far = self.sync_directory()?.join(format!("{name}{}", hex::encode(&hash[2..5])));
        let copy = Copy { near: project.to_owned(), far };

        let spinner = ui.spinner(&format!("copying the project to {}", self.target));
        spinner.enable_steady_tick(ui::TICK);
        let offer = Offer { copy: copy.far.clone().into(), entries: listing(project, cwd, needed) };
        let (mut replica, Answer { wanted, set_aside }) = self.offer(&offer)?;
        let wanted = wanted.iter().map(|name| project.join(name));
        let mut count = self.rsync(project, wanted, &copy.far, "--links")?;
        let (inside, outside): (Vec<_>, Vec<_>) =
            needed.iter().cloned().partition(|it| it.starts_with(project));
        count += self.rsync(project, inside, &copy.far, "--copy-links")?;
        for file in outside {
            let from = file.parent().unwrap_or(&file).to_owned();
            count += self.rsync(&from, [file], &copy.far.join(OUTSIDERS), "--copy-links")?;
        }
        // If no record is made, the next launch only has more to compare.
        replica.stdin.take().map(|input| write_message(input, &SessionState::Ended));
        let _ = replica.wait();
        drop(spinner);
        for name in set_aside {
            let name = name.display();
            ui.notice(format!("an output on {} was in the way, and is now {name}", self.target));
        }
        let place = format!("{}:{}", self.target, copy.of(cwd).display());
        ui.note(format!(
            "copied {}; outputs will be in {place}",
            crate::text::counted(count, "file")
        ));
        Ok(copy)
    }

    /// The far process holds the copy until its input closes.
    fn offer(&self, offer: &Offer) -> Result<(Child, Answer)> {
        let mut command = self.remote_cudabox(Tty::None, "box-sync");
        let replica = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut replica = replica.context("cannot run ssh")?;
        replica.stdin.as_mut().map(|input| write_message(input, offer));
        match replica.stdout.as_mut().and_then(|output| read_message(&mut BufReader::new(output))) {
            Some(answer) => Ok((replica, answer)),
            None => Err(Error::new(format!("cannot copy the project to {}", self.target))
                .hint("the reason is above; XDG_DATA_HOME there says where copies go")),
        }
    }

    /// Returns how many files it had to send.
    fn rsync(
        &self,
        root: &Path,
        files: impl IntoIterator<Item = PathBuf>,
        to: &Path,
        links: &str,
    ) -> Result<usize> {
        let failure = format!("cannot copy the project to {}", self.target);
        let mut list = tempfile::tempfile().context(&failure)?;
        // The dot keeps a name that starts with # from being read as a comment.
        let names = files.into_iter().filter_map(|file| {
            Some([b"./", file.strip_prefix(root).ok()?.as_os_str().as_bytes(), b"\0"].concat())
        });
        let names: Vec<u8> = names.filter(|name| name.len() > 3).flatten().collect();
        if names.is_empty() {
            return Ok(0);
        }
        list.write_all(&names).and_then(|()| list.rewind()).context(&failure)?;

        let mut command = Command::new("rsync");
        command.args([
            "--no-implied-dirs",
            "--perms",
            "--times",
            "--dirs",
            "--modify-window=-1",
            "--protect-args",
            links,
        ]);
        command.args([
            "--from0",
            "--files-from=-",
            "--out-format=%i",
            "--rsh",
            &format!("ssh {}", self.channel_options(Tty::None).join(" ")),
        ]);
        // The connection is open already, so the name matters to nobody, and rsync could misread it.
        command.arg(root.join("")).arg(format!("cudabox:{}/", to.display()));
        const INSTALL: &str = "rsync must be installed on both machines";
        let output = command
            .stdin(list)
            .output()
            .context("cannot run rsync")
            .map_err(|it| it.hint(INSTALL))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(Error::new(failure)
                .causes(said.lines().take(5).map(Into::into))
                .hint(format!("{INSTALL}; .ignore can leave out a file that it cannot read")));
        }
        Ok(output
            .stdout
            .split(|&byte| byte == b'\n')
            .filter(|line| line.starts_with(b"<f"))
            .count())
    }
}

/// What is not ignored, and the way to the working directory.
fn listing(project: &Path, cwd: &Path, needed: &[PathBuf]) -> Vec<(OsString, Stamp)> {
    // As in Git, no rule from above the repository counts.
    let is_tracked = imports::repository(project).is_some();
    let mut walk = ignore::WalkBuilder::new(project);
    walk.hidden(false).parents(is_tracked).require_git(is_tracked);
    walk.filter_entry(|entry| entry.file_name() != ".git");
    let found = walk.build().flatten().map(ignore::DirEntry::into_path);
    let entry = |path: PathBuf| {
        let name = path.strip_prefix(project).ok().filter(|name| *name != Path::new(""))?;
        // A link that is needed goes as the file that it leads to.
        let is_replaced = needed.contains(&path) && path.is_symlink();
        Some((name.into(), Stamp::of(&path).filter(|_| !is_replaced)?))
    };
    found.chain(cwd.ancestors().map(Into::into)).filter_map(entry).collect()
}
