//! `--host`: sends a verb to another machine, and carries it out there.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::Parser;

use crate::cli::{Cli, Verb};
use crate::config;
use crate::config::{HostChoice, Settings};
use crate::error::{Context, Error, Kind, Result};
use crate::plan::editor::{self, Editor};
use crate::probe::{imports, user};
use crate::remote::{Login, Request, Streams, move_into, needed_files};
use crate::ui::Ui;

/// `None` if the verb is to be carried out on this machine.
pub fn send(verb: &Verb) -> Result<Option<u8>> {
    let Some(place) = verb.place().filter(|place| place.host != Some(HostChoice::Here)) else {
        return Ok(None);
    };
    let (options, command) = verb.launch().unzip();
    let flags = options
        .map(|it| it.settings())
        .unwrap_or(Settings { host: place.host.clone(), ..Settings::default() });
    let read = user::working_directory().and_then(|cwd| Ok((config::load(&cwd, Ui::Silent)?, cwd)));
    let (settings, cwd) = match read {
        // It reports that itself.
        Err(_) if place.host.is_none() && matches!(verb, Verb::Doctor(_)) => return Ok(None),
        // Wherever it is typed, this must be able to free a GPU.
        Err(_) if is_about_sessions(verb) => (config::without_project(Ui::Silent)?, "/".into()),
        read => read?,
    };
    let asks_for_sync = flags.sync.is_some();
    let settings = settings.then(flags);
    let Some(HostChoice::Ssh(target)) = &settings.host else {
        let error = Error::new("--sync has no machine to copy to").hint("add --host NAME");
        return if asks_for_sync { Err(error) } else { Ok(None) };
    };

    if settings.sync == Some(true) && options.is_some_and(|options| options.dry_run) {
        return Err(Error::new(
            "a dry run makes no copy of the project, and so cannot plan in one",
        )
        .hint("leave out --dry-run, or --sync"));
    }
    let streams = streams(verb)?;
    let forwarded = settings.env.iter().filter(|variable| variable.value.is_none());
    let variables =
        forwarded.filter_map(|it| Some((it.name.clone(), env::var_os(&it.name)?))).collect();
    let words = env::args_os().collect();
    let mut request = Request { words, directory: cwd.clone().into(), is_copy: false, variables };
    let login = Login::to(target)?;
    if let (Some(options), Some(command), Some(true), true) =
        (options, command, settings.sync, needs_directory(verb))
    {
        let project = imports::project_directory(settings.project.as_deref(), &cwd);
        let needed =
            command.first().map(|name| needed_files(name, &cwd, &project)).unwrap_or_default();
        let copy = login.sync(&project, &cwd, &needed, options.ui())?;
        move_into(&mut request, &copy, verb, needed.first().map(|it| (&**it, command.len())));
    }
    login.run(request, streams).map(Some)
}

fn is_about_sessions(verb: &Verb) -> bool {
    matches!(verb, Verb::Ps(_) | Verb::Exec(_) | Verb::Attach(_) | Verb::Stop(_))
}

fn needs_directory(verb: &Verb) -> bool {
    matches!(verb, Verb::Debug(_) | Verb::Run(_) | Verb::Check(_))
}

fn streams(verb: &Verb) -> Result<Streams> {
    let Verb::Shim(shim) = verb else {
        return Ok(Streams::Usual);
    };
    let names_a_pty = |word: &OsString| editor::with_ptys_moved(word.as_bytes()) != word.as_bytes();
    if Editor::own_arguments(&shim.arguments).iter().any(names_a_pty) {
        return Err(Error::new(
            "this editor gives cuda-gdb a terminal, which another machine cannot open",
        )
        .hint(
            "run the editor on that machine, or put `host: none` in the project's cudabox.yaml",
        ));
    }
    Ok(if Editor::asks_for_mi(&shim.arguments) { Streams::Mi } else { Streams::Usual })
}

/// On the far machine.
pub fn arrive(token: &str) -> Result<u8> {
    let (request, arrival) = crate::remote::arrive(token)?;
    let mut verb = Cli::try_parse_from(&request.words)
        .context("the cudabox on this machine does not know that command")
        .map_err(|error| error.hint("install the same release on both machines"))?
        .verb;
    const SYNC: &str = "the machines do not share it: add --sync to work in a copy of the project";
    let directory = Path::new(&request.directory);
    let entered = env::set_current_dir(directory)
        .context(format!("cannot enter {} on the far machine", directory.display()));
    match &verb {
        Verb::Shim(_) => {
            entered.map_err(|error| error.hint("an editor needs a shared file system"))?
        }
        Verb::Core(core) if core.file.as_ref().is_some_and(|file| file.is_relative()) => {
            entered.map_err(|error| error.hint("give the dump's whole path there"))?;
        }
        verb if needs_directory(verb) => entered.map_err(|error| error.hint(SYNC))?,
        _ => {}
    }
    if let Verb::Shim(shim) = &mut verb {
        shim.is_far = true;
    }
    for (name, value) in &request.variables {
        // SAFETY: no other thread has been started yet.
        unsafe { env::set_var(name, value) };
    }
    arrival.watch();
    super::dispatch::here(verb).map_err(|error| {
        let may_be_unshared = error.kind == Kind::NotFound && !request.is_copy;
        error.hints(may_be_unshared.then(|| format!("if {SYNC}")))
    })
}
