//! End-to-end tests of the built binary. Only the GPUs are simulated: see `lab`.

mod bad_input;
mod builds;
mod check;
mod clients;
mod clusters;
mod config;
mod confined;
mod contention;
mod crashes;
mod debug;
mod detached;
mod devcontainers;
mod diagnosis;
mod differential;
mod editors;
mod flake;
mod gpus;
mod hints;
mod images;
mod inside;
mod kept;
mod lab;
mod landlock;
mod leases;
mod lifetime;
mod logins;
mod machines;
mod nested;
mod recordings;
mod remote;
mod runtimes;
mod stacks;
mod streams;
mod stress;
#[path = "../support/mod.rs"]
mod support;
mod symbols;
mod terminal;
mod tmp;
mod toolchain;
mod why;
mod yama;

use std::process::ExitCode;

use libtest_mimic::Arguments;

use self::lab::confined::{PLACE, skipping_mounts, usual_runtime};
use self::lab::engines::Runtime;
use self::lab::user::User;
use self::support::run::Ended;
use self::support::{Ready, is_root, needs_root, trial};

struct Test {
    path: &'static str,
    runtimes: &'static [Runtime],
    body: fn(User) -> Ready,
}

/// Lists a module's tests, under the runtimes that they run on. A test returns [`Ready`] if it
/// may have to be skipped.
#[macro_export]
macro_rules! tests {
    ($($runtimes:ident: [$($test:ident),* $(,)?]),* $(,)?) => {
        pub const TESTS: &[$crate::Test] = &[$($($crate::Test {
            path: concat!(module_path!(), "::", stringify!($test)),
            runtimes: $crate::$runtimes,
            body: |user| $crate::IntoReady::ready($test(user)),
        }),*),*];
    };
}

const EVERYWHERE: &[Runtime] =
    &[Runtime::Bwrap, Runtime::Docker, Runtime::Podman, Runtime::Landlock];
const WITH_NAMESPACES: &[Runtime] = &Runtime::WITH_NAMESPACES;
const LANDLOCK: &[Runtime] = &[Runtime::Landlock];
const ENGINES: &[Runtime] = &[Runtime::Docker, Runtime::Podman];
/// On bubblewrap, or on Landlock where namespaces are forbidden.
const ONCE: &[Runtime] = &[];
const BWRAP: &[Runtime] = &[Runtime::Bwrap];
const DOCKER: &[Runtime] = &[Runtime::Docker];
const PODMAN: &[Runtime] = &[Runtime::Podman];

trait IntoReady {
    fn ready(self) -> Ready;
}

impl IntoReady for () {
    fn ready(self) -> Ready {
        Ok(())
    }
}

impl IntoReady for Ready {
    fn ready(self) -> Ready {
        self
    }
}

/// Compares a status and both streams with a snapshot. Values that vary are replaced first.
fn snapshot(name: &str, user: &User, ended: &Ended) {
    let status = ended.status.unwrap();
    let text = format!("status {status}\n--- stdout\n{}--- stderr\n{}", ended.stdout, ended.stderr);
    let text = text
        .replace(user.home.to_str().unwrap(), "~")
        .replace(&format!("cudabox-{}", user.uid), "cudabox-UID")
        .replace(&format!("{:012}", user.number), "NUMBER");
    let filters = vec![
        (r"\.[0-9a-f]{8}\b", ".SALT"),
        (r"UID/[0-9a-f]{8}\b", "UID/SALT"),
        (r"torchinductor_\w+", "torchinductor_USER"),
        (r"-[0-9a-f]{12}/", "-HASH/"),
        (r"since \d+ s", "since N s"),
        (r"\(pid \d{1,5}\)", "(pid N)"),
    ];
    insta::with_settings!({filters => filters, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
}

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    let lab = if arguments.list { Ok(()) } else { lab::enter() };
    if !is_root() {
        arguments.test_threads = Some(1);
    }
    let modules = [
        // The longest first.
        confined::TESTS,
        yama::TESTS,
        landlock::TESTS,
        contention::TESTS,
        stress::TESTS,
        symbols::TESTS,
        debug::TESTS,
        hints::TESTS,
        detached::TESTS,
        images::TESTS,
        builds::TESTS,
        devcontainers::TESTS,
        bad_input::TESTS,
        clusters::TESTS,
        config::TESTS,
        crashes::TESTS,
        why::TESTS,
        stacks::TESTS,
        check::TESTS,
        recordings::TESTS,
        editors::TESTS,
        remote::TESTS,
        remote::sync::TESTS,
        diagnosis::TESTS,
        gpus::TESTS,
        inside::TESTS,
        leases::TESTS,
        lifetime::TESTS,
        machines::TESTS,
        flake::TESTS,
        runtimes::TESTS,
        streams::TESTS,
        terminal::TESTS,
        tmp::TESTS,
        toolchain::TESTS,
        clients::TESTS,
        differential::TESTS,
        kept::TESTS,
        logins::TESTS,
        nested::TESTS,
    ];
    let mut trials = Vec::new();
    for test in modules.into_iter().flatten() {
        let usual = (test.runtimes == ONCE).then(usual_runtime);
        let runtimes = test.runtimes.iter().copied().chain(usual);
        for runtime in runtimes.filter(|&it| PLACE.is_none() || it == Runtime::Landlock) {
            let mut name = test.path.trim_start_matches("e2e::").to_owned();
            if test.runtimes != ONCE {
                name = format!("{name}::{}", runtime.name());
            }
            let lab = lab.clone();
            trials.push(trial(name, move || {
                lab?;
                runtime.ready()?;
                lab::install_tools();
                skipping_mounts(|| (test.body)(User::new(runtime)))
            }));
        }
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}
