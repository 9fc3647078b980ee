//! Downloads pinned packages (the exact versions that a lock file lists) from their conda channel
//! or a mirror, and verifies their checksums.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{DecimalBytes, ProgressBar};
use reqwest::blocking::Client;
use sha2::{Digest, Sha256};
use url::Url;

use super::pinned::{Package, Pinned};
use crate::config::Mirror;
use crate::error::{Context, Error, Result};
use crate::probe::user;
use crate::ui::Ui;

const CHANNEL_SERVER: &str = "https://conda.anaconda.org";

enum Source {
    Web(Client, Url),
    Folder(PathBuf),
}

/// Downloads each package that the cache lacks, and returns the paths of all the packages. The
/// caller must hold the cache's lock.
pub fn fetch(pinned: &Pinned, mirror: Option<&Mirror>, ui: Ui) -> Result<Vec<PathBuf>> {
    let packages = pinned.cache.packages();
    let paths = pinned.packages.iter().map(|package| packages.join(&package.file)).collect();
    let is_cached = |package: &&Package| {
        let file = File::open(packages.join(&package.file));
        file.is_ok_and(|file| {
            copy_verified(file, io::sink(), package, &ProgressBar::hidden()).is_ok()
        })
    };
    let missing: Vec<_> = pinned.packages.iter().filter(|it| !is_cached(it)).collect();
    if missing.is_empty() {
        return Ok(paths);
    }
    let source = Source::new(pinned.channel, mirror)?;
    let bytes = missing.iter().map(|package| package.bytes).sum();
    ui.note(format!("fetching {pinned} ({}) into the cache", DecimalBytes(bytes)));
    let bar = ui.download_bar(bytes);
    for package in missing {
        let (download, path) =
            (pinned.cache.partial().join("download"), packages.join(&package.file));
        let file = File::create(&download).context("cannot write to the cache")?;
        copy_verified(source.open(package)?, file, package, &bar)?;
        fs::create_dir_all(path.parent().unwrap_or(&packages))
            .and_then(|()| fs::rename(&download, &path))
            .context("cannot write to the cache")?;
    }
    Ok(paths)
}

impl Source {
    fn new(channel: &str, mirror: Option<&Mirror>) -> Result<Self> {
        let url = match mirror {
            Some(Mirror::Folder(folder)) => return Ok(Self::Folder(folder.clone())),
            Some(Mirror::Web(url)) => url.clone(),
            None => Url::parse(&format!("{CHANNEL_SERVER}/{channel}/"))
                .context("the toolchain's lock file names an invalid channel")?,
        };
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
        let cryptography = rustls::crypto::ring::default_provider();
        // This fails only if an earlier download has already installed the provider.
        let _ = cryptography.install_default();
        let client = Client::builder()
            .user_agent(concat!("cudabox/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            // This limits each read, not the whole download.
            .timeout(Duration::from_secs(30))
            .build()
            .context("cannot set up HTTPS")
            .map_err(|error| error.hint("install ca-certificates, or set SSL_CERT_FILE"))?;
        Ok(Self::Web(client, url))
    }

    fn open(&self, package: &Package) -> Result<Box<dyn Read>> {
        match self {
            Self::Folder(folder) => {
                let path = folder.join(&package.file);
                let file = File::open(&path).context(format!("cannot read {}", path.display()));
                let hint = "to make a mirror, copy ~/.cache/cudabox/packages from a machine \
                            that has fetched this toolchain";
                Ok(Box::new(file.map_err(|error| error.hint(hint))?))
            }
            Self::Web(client, channel) => {
                // The rest of a mirror's URL may hold a password or a token.
                let origin = channel.origin().ascii_serialization();
                let failure = format!("cannot fetch {} from {origin}", package.file);
                let url = channel.join(&package.file).context(&failure)?;
                let response = client.get(url).send().and_then(|it| it.error_for_status());
                let response = response.map_err(reqwest::Error::without_url).context(failure);
                Ok(Box::new(response.map_err(with_network_hints)?))
            }
        }
    }
}

fn with_network_hints(error: Error) -> Error {
    error
        .hint(
            "behind a proxy, set HTTPS_PROXY, and also SSL_CERT_FILE if the proxy has its own certificate",
        )
        .hint(format!("to fetch from another server, set `mirror:` in {}", user::config_file_name()))
}

/// Copies a package, and fails if its checksum differs from the one in the lock file.
fn copy_verified(
    from: impl Read,
    mut to: impl Write,
    package: &Package,
    bar: &ProgressBar,
) -> Result<()> {
    // Read one byte more than expected, so that a file that is too long fails the checksum.
    let mut from = bar.wrap_read(from.take(package.bytes + 1));
    let mut digest = Sha256::new();
    let mut chunk = vec![0; 1 << 16];
    loop {
        let count = from.read(&mut chunk).map_err(|error| {
            Error::new(format!("the download of {} was interrupted", package.file))
                .cause(error.kind().to_string())
                .hint("try again: the packages that are complete are kept")
        })?;
        if count == 0 {
            break;
        }
        digest.update(&chunk[..count]);
        to.write_all(&chunk[..count]).context(format!("cannot save {}", package.file))?;
    }
    if hex::encode(digest.finalize()) == package.sha256 {
        return Ok(());
    }
    Err(Error::new(format!("{} does not have its pinned checksum", package.file))
        .hint("try again; if it happens again, the mirror or a proxy is serving a different file"))
}
