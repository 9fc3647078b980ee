//! Decides whether a box gets a private `/tmp` or the host's.
//!
//! A directory in the host's `/tmp` can be bind-mounted into a private `/tmp`, and everything
//! inside that directory then works as usual. This is done for the paths that the command needs in
//! order to start. But the mounted entry itself cannot be removed or renamed, and new files beside
//! it would not reach the host. So a launch that names any other path under `/tmp` gets the host's
//! `/tmp`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::PlanInputs;
use super::environment::MPS_DIRECTORY;
use super::named_paths::{self, NamedPath, Source};
use crate::config::TmpChoice;
use crate::probe::display::X_SOCKETS;
use crate::probe::facts::HostFacts;
use crate::probe::tmp::{DEBUGGER_DIRECTORY, Entry, HOME, Route, TMP};
use crate::protocol::inside;

/// Entries directly under `/tmp`, by name.
type Entries = BTreeMap<OsString, Entry>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TmpPlan {
    /// The box's own `/tmp`, in which these entries of the host's `/tmp` also appear.
    Private(Entries),
    /// The host's `/tmp`. The text follows "because" in the launch line.
    Host(String),
}

impl TmpPlan {
    pub(super) fn new(inputs: &PlanInputs, facts: &HostFacts) -> Self {
        let is_in_home = |path: &Path| inputs.image.is_some() && path.starts_with(HOME);
        let targets = facts.mounts.iter().map(|mount| mount.target.clone());
        let required =
            required_paths(inputs).into_iter().chain(targets.filter(|it| !is_in_home(it)));
        let required: Vec<_> = required.filter_map(|it| facts.routes.get_key_value(&it)).collect();
        let named = named_paths(inputs).into_iter().filter(|named| !is_in_home(&named.path));
        let named = named.filter_map(|named| Some((facts.routes.get(&named.path)?, named)));
        // The files of a login, and sockets that a variable names, are shared one by one. They are
        // never a reason to use the host's whole `/tmp`.
        let (of_login, named): (Vec<_>, Vec<_>) = named.partition(|(route, named)| {
            named.source == Source::Login || (route.is_socket && named.source != Source::Argument)
        });

        // A missing entry counts as a directory: it may hold a toolchain that a dry run has not
        // fetched.
        let required_entries =
            entries_of(required.iter().map(|&(_, route)| route)).map(|(name, entry)| {
                (name, if entry == Entry::Missing { Entry::Directory } else { entry })
            });
        let required_entries = Entries::from_iter(required_entries);
        let mut shared = Entries::from_iter(entries_of(of_login.iter().map(|&(route, _)| route)));
        shared.retain(|name, entry| *entry != Entry::Missing && name != DEBUGGER_DIRECTORY);
        shared.extend(required_entries.clone());
        shared.retain(|name, _| Path::new(TMP).join(name) != Path::new(X_SOCKETS));

        let reason = match inputs.settings.tmp.unwrap_or_default() {
            TmpChoice::Private => None,
            TmpChoice::Host => Some("you asked for it".into()),
            TmpChoice::Auto => (inputs.workload.host_tmp_reason.map(Into::into))
                .or_else(|| {
                    required.iter().find_map(|(path, route)| reason_for_host_tmp(path, route))
                })
                .or_else(|| {
                    named.iter().find_map(|(route, named)| match &named.source {
                        Source::Variable(name) => reaches_outside(route, &shared)
                            .then(|| format!("{} points there", name.display())),
                        _ => (route.ends_at_tmp || reaches_outside(route, &required_entries))
                            .then(|| format!("an argument names {}", named.path.display())),
                    })
                }),
        };
        reason.map_or(Self::Private(shared), Self::Host)
    }

    /// The home directory of a box that runs an image. It is private with either kind of `/tmp`.
    pub(super) fn image_home(&self) -> &'static Path {
        Path::new(if matches!(self, Self::Private(_)) { HOME } else { inside::HOME })
    }

    /// Whether the box sees this entry of the host's `/tmp`.
    pub(super) fn shows(&self, name: &str) -> bool {
        match self {
            Self::Private(shared) => shared.contains_key(OsStr::new(name)),
            Self::Host(_) => true,
        }
    }
}

/// The paths for which [`TmpPlan::new`] may need a [`Route`], which says how a path reaches `/tmp`.
/// The targets of mounts are not included.
pub(super) fn paths_to_probe(inputs: &PlanInputs) -> Vec<PathBuf> {
    let named = named_paths(inputs).into_iter().map(|named| named.path);
    required_paths(inputs).into_iter().chain(named).collect()
}

/// The paths without which the command cannot start.
fn required_paths(inputs: &PlanInputs) -> Vec<PathBuf> {
    let directory = inputs.image.as_ref().map_or(&inputs.cwd, |image| &image.project);
    let tools = inputs.tools.all().map(|tool| tool.path.as_path());
    let paths = [directory.as_path()].into_iter().chain(inputs.workload.required_files());
    paths.chain(tools).map(Into::into).collect()
}

fn named_paths(inputs: &PlanInputs) -> Vec<NamedPath> {
    let workload = inputs.workload;
    let reaches_box = |name: &OsStr| {
        let setting = inputs.settings.env.iter().rfind(|variable| variable.name == name);
        let is_replaced = workload.variables.iter().any(|(replaced, _)| name == *replaced)
            || (name == MPS_DIRECTORY && setting.is_none());
        // With an image, variables from the project's file do not count. Otherwise a stranger's
        // project could expose the host's /tmp to the stranger's image.
        !is_replaced && (inputs.image.is_none() || setting.is_some_and(|it| !it.is_from_project))
    };
    let users = inputs.environment.iter().filter(|(name, _)| reaches_box(name));
    let users = users.map(|(name, value)| (name.as_os_str(), value));
    let workloads = workload
        .variables
        .iter()
        .filter_map(|(name, value)| Some((name.as_ref(), value.as_ref()?)));

    let in_arguments =
        workload.user_arguments().flat_map(|it| named_paths::in_argument(it, &inputs.cwd));
    let in_variables =
        users.chain(workloads).flat_map(|(name, value)| named_paths::in_variable(name, value));
    // Kerberos looks for its ticket here unless a variable names another file.
    let ticket = Path::new(TMP).join(format!("krb5cc_{}", inputs.uid));
    let ticket =
        inputs.image.is_none().then_some(NamedPath { path: ticket, source: Source::Login });
    in_arguments.chain(in_variables).chain(ticket).collect()
}

fn entries_of<'a>(
    routes: impl Iterator<Item = &'a Route>,
) -> impl Iterator<Item = (OsString, Entry)> {
    routes.flat_map(|route| route.entries.clone())
}

/// The reason why this required path needs the host's whole `/tmp`, or `None` if it does not.
fn reason_for_host_tmp(path: &Path, route: &Route) -> Option<String> {
    if route.ends_at_tmp {
        return Some("it is the working directory".into());
    }
    let is_file = |entry: &Entry| matches!(entry, Entry::File | Entry::Link(_));
    route.entries.values().any(is_file).then(|| format!("{} is directly in it", path.display()))
}

/// Whether the route passes through an entry of `/tmp` that is not a directory in `bound`.
fn reaches_outside(route: &Route, bound: &Entries) -> bool {
    route.entries.iter().any(|(name, entry)| {
        // For the list `/tmp/a:/usr`, each item has its own route. The whole text is not a path.
        let is_list =
            *entry == Entry::Missing && name.as_bytes().iter().any(|it| b",:".contains(it));
        !is_list && bound.get(name) != Some(&Entry::Directory)
    })
}
