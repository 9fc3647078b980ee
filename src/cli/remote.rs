//! `--host`: sends a verb to another machine, and runs it there.

use std::env;
use std::path::Path;

use clap::Parser;

use super::{Cli, Verb};
use crate::config;
use crate::config::{Files, HostChoice, Settings};
use crate::error::{Context, Error, Kind, Result};
use crate::probe::imports;
use crate::remote::{Connection, ControlChannel, Forked, Project, Request, Streams, fork_worker};
use crate::ui::Ui;
use crate::workloads::shim;

const SYNC_HINT: &str =
    "if the two machines do not share these files, add --sync to work in a copy of the project";

/// Runs the verb on the remote machine and returns its exit status, or `None` if the verb is local.
pub fn send(verb: &Verb, files: &Result<Files>) -> Result<Option<u8>> {
    let Some(host_option) = verb.host_option().filter(|it| it.host != Some(HostChoice::Here))
    else {
        return Ok(None);
    };
    let launch = verb.box_arguments();
    let options = launch.map(|(options, _)| options);
    let flags = options
        .map(|it| it.settings())
        .unwrap_or(Settings { host: host_option.host.clone(), ..Settings::default() });
    let Files { settings, cwd } = match files.clone() {
        // `doctor` reports a bad configuration as one of its checks.
        Err(_) if host_option.host.is_none() && matches!(verb, Verb::Doctor(_)) => return Ok(None),
        Err(_) if is_about_sessions(verb) => {
            Files { settings: fallback_settings(host_option.host.is_some()), cwd: "/".into() }
        }
        files => files?,
    };
    let asks_for_sync = flags.sync.is_some();
    let settings = settings.then(flags);
    let Some(HostChoice::Ssh(target)) = &settings.host else {
        let error = Error::new("--sync has no machine to copy to").hint("add --host NAME");
        return if asks_for_sync { Err(error) } else { Ok(None) };
    };

    let is_synced = settings.sync == Some(true);
    if is_synced && options.is_some_and(|options| options.dry_run) {
        return Err(Error::new("--dry-run cannot be used with --sync")
            .cause("the plan depends on the remote copy, which a dry run does not make")
            .hint("leave out --dry-run, or --sync"));
    }
    let streams = streams(verb)?;
    let forwarded = settings.env.iter().filter(|variable| variable.value.is_none());
    let variables =
        forwarded.filter_map(|it| Some((it.name.clone(), env::var_os(&it.name)?))).collect();
    let argv = env::args_os().collect();
    let mut request = Request { argv, cwd: cwd.clone().into(), is_synced: false, variables };
    let connection = Connection::open(target)?;
    if let Some((options, command)) = launch.filter(|_| is_synced && needs_cwd(verb)) {
        let root = imports::project_directory(settings.project.as_deref(), &cwd);
        let project = Project::scan(root, &cwd, command)?;
        let copy = connection.sync(&project, options.ui())?;
        project.redirect(&mut request, &copy);
        if matches!(verb, Verb::Debug(_)) {
            project.map_sources(&mut request, &copy);
        }
    }
    connection.run(request, streams).map(Some)
}

/// The settings for a verb that acts on sessions, when a configuration file cannot be used. A
/// broken file must not prevent the user from ending a session that holds a GPU.
fn fallback_settings(has_host_option: bool) -> Settings {
    config::without_project(Ui::Silent).unwrap_or_else(|error| {
        if !has_host_option {
            Ui::Normal.notice(format!("ignoring the configuration: {}", error.summary()));
            Ui::Normal.notice("using this machine; for another one, add --host NAME");
        }
        Settings::default()
    })
}

fn is_about_sessions(verb: &Verb) -> bool {
    matches!(
        verb,
        Verb::Ps(_)
            | Verb::Exec(_)
            | Verb::Attach(_)
            | Verb::Stacks(_)
            | Verb::Stop(_)
            | Verb::Send(_)
            | Verb::Resume(_)
            | Verb::Logs(_)
    )
}

fn needs_cwd(verb: &Verb) -> bool {
    verb.box_arguments().is_some() && !matches!(verb, Verb::Doctor(_))
}

fn streams(verb: &Verb) -> Result<Streams> {
    let Verb::Shim(super::shim::Arguments { arguments, .. }) = verb else {
        return Ok(Streams::Plain);
    };
    if shim::names_a_pty(arguments) {
        return Err(Error::new(
            "this editor gives cuda-gdb a terminal, which another machine cannot open",
        )
        .hint(
            "run the editor on that machine, or put `host: none` in the project's cudabox.yaml",
        ));
    }
    Ok(if shim::asks_for_mi(arguments) { Streams::Mi } else { Streams::Plain })
}

/// On the remote machine: runs the verb that [`send`] sent. This is the `box-session` verb.
pub fn serve_session(token: &str) -> Result<u8> {
    let (control, request) = ControlChannel::open(token)?;
    // SAFETY: no other thread has been started yet.
    match unsafe { fork_worker(control) }.context("cannot run cudabox on the remote machine")? {
        Forked::Worker => run_request(&request),
        Forked::Supervisor(status) => Ok(status),
    }
}

fn run_request(request: &Request) -> Result<u8> {
    let mut verb = Cli::try_parse_from(&request.argv)
        .context("the remote machine's cudabox does not accept this command line")
        .map_err(|error| error.hint("install the same release on both machines"))?
        .verb;
    let cwd = Path::new(&request.cwd);
    let entered = env::set_current_dir(cwd)
        .context(format!("cannot enter {} on the remote machine", cwd.display()));
    let sync_hint = (!request.is_synced).then(|| SYNC_HINT.to_owned());
    match &verb {
        Verb::Shim(_) => {
            entered.map_err(|error| error.hint("an editor needs a shared file system"))?
        }
        Verb::Core(core) if core.file.as_ref().is_some_and(|file| file.is_relative()) => {
            entered.map_err(|error| error.hint("give the dump's absolute path on that machine"))?;
        }
        verb if needs_cwd(verb) => entered.map_err(|error| error.hints(sync_hint.clone()))?,
        _ => {}
    }
    if let Verb::Shim(arguments) = &mut verb {
        arguments.is_remote = true;
    }
    for (name, value) in &request.variables {
        // SAFETY: the worker has just been forked, so it has only one thread.
        unsafe { env::set_var(name, value) };
    }
    let files = verb.read_configuration();
    verb.run_here(files).map_err(|error| {
        let is_not_found = error.kind == Kind::NotFound;
        error.hints(sync_hint.filter(|_| is_not_found))
    })
}
