//! Table tests of whole plans (every decision about a box), for an imaginary host.

use super::*;
use crate::config::{Settings, Variable};
use crate::lease::SessionInfo;
use crate::probe::facts::Presence;
use crate::probe::gpu::Release;
use crate::probe::imports::Imports;
use crate::probe::libraries::Environment;
use crate::probe::mounts::Mount;
use crate::probe::program::Program;
use crate::probe::storage::StoreRoot;
use crate::probe::tmp::{Entry, Route};
use crate::probe::tmpdir::UserTmpdir;

const STORE: &str = "/var/tmp/cudabox-7";
const PRIVATE_TMPDIR: &str = "/var/tmp/cudabox-7/0000002a";

/// A launch. Whatever a test does not set has an ordinary default.
#[derive(Default)]
struct Case {
    /// As typed in a shell: `[cd DIRECTORY] [NAME=VALUE]… PROGRAM [ARGUMENT]…`.
    line: &'static str,
    settings: Settings,
    workload: Workload,
    placement: Placement,
    has_image: bool,
    tmpdir: UserTmpdir,
    mounts: Vec<Mount>,
}

impl Case {
    fn of(line: &'static str) -> Self {
        Self { line, ..Self::default() }
    }

    fn plan(mut self) -> Result<Plan> {
        let mut words = shlex::split(self.line).unwrap();
        let cwd =
            if words[0] == "cd" { words.drain(..2).nth(1).unwrap() } else { "/home/me".into() };
        let variables = words.iter().map_while(|word| word.split_once('='));
        let variables =
            Environment::from_iter(variables.map(|(name, it)| (name.into(), it.into())));
        let (name, arguments) = words[variables.len()..].split_first().unwrap();
        let program = Program {
            files: vec![name.into()],
            is_checked: true,
            ..Program::unchecked(name.as_ref())
        };
        self.workload.subject = Some(Subject::Program(program));
        self.workload.arguments = arguments.iter().map(Into::into).collect();

        let image = Image { engine: RuntimeChoice::Docker, ..Image::default() };
        let image = ImageInputs { image, project: cwd.clone().into(), imports: Imports::default() };
        let inputs = PlanInputs {
            session: &SessionInfo {
                id: SessionId(42),
                ..SessionInfo::new("s".parse().ok(), name.as_ref())
            },
            store: &StoreRoot { path: STORE.into(), suits_debugger: true },
            uid: 7,
            user_name: "me".into(),
            cwd: cwd.into(),
            environment: &user_environment(variables, &self.settings.env)?,
            settings: &self.settings,
            workload: &self.workload,
            placement: self.placement,
            runtime: if self.has_image {
                RuntimeChoice::Docker
            } else {
                self.settings.runtime.unwrap_or_default()
            },
            obstacle: None,
            driver: None,
            image: self.has_image.then_some(image),
            gpus: ChosenGpus::default(),
            tools: Tools { debugger: debugger(), compiler: None, host_compiler: None },
            warnings: Vec::new(),
        };
        let paths = inputs.paths_to_probe().paths.into_iter();
        let paths = paths.chain(self.mounts.iter().map(|mount| mount.target.clone()));
        let facts = HostFacts {
            executable: "/usr/bin/cudabox".into(),
            real_tmp: "/tmp".into(),
            has_x_socket_directory: true,
            routes: paths.filter_map(|path| Some((path.clone(), route(&path)?))).collect(),
            tmpdir: self.tmpdir,
            temporary_entries: [("torchinductor_me".into(), Presence::CanBeCreated)].into(),
            mounts: self.mounts,
            ..HostFacts::default()
        };
        Plan::new(&inputs, &facts)
    }
}

fn debugger() -> ToolFiles {
    let path = PathBuf::from("/opt/cuda/bin/cuda-gdb");
    ToolFiles {
        programs: vec![("cuda-gdb", path.clone())],
        path,
        root: "/opt/cuda".into(),
        release: Release(13, 0),
        is_pinned: false,
        libraries: Vec::new(),
        description: String::new(),
    }
}

/// The host's `/tmp` has the directories `build`, `data` and `.X11-unix`, the file `app`, and the
/// socket `agent`.
fn route(path: &Path) -> Option<Route> {
    let Some(name) = path.strip_prefix("/tmp").ok()?.iter().next() else {
        return Some(Route { ends_at_tmp: true, ..Route::default() });
    };
    let entry = match name.to_str()? {
        "build" | "data" | ".X11-unix" => Entry::Directory,
        "app" | "agent" => Entry::File,
        _ => Entry::Missing,
    };
    Some(Route {
        entries: [(name.into(), entry)].into(),
        ends_at_tmp: false,
        is_socket: name == "agent",
    })
}

/// `Ok` has the entries that a private `/tmp` shares. `Err` says why the box has the host's `/tmp`.
fn tmp_of(case: Case) -> Result<String, String> {
    match case.plan().unwrap().tmp.unwrap() {
        TmpPlan::Private(shared) => Ok(crate::text::listed(shared.keys().map(|it| it.display()))),
        TmpPlan::Host(reason) => Err(reason),
    }
}

fn variable(plan: &Plan, name: &str) -> Option<String> {
    plan.job.environment.iter().find(|(it, _)| it == name).map(|(_, it)| it.display().to_string())
}

fn setting(text: &str, is_from_project: bool) -> Settings {
    let env = vec![Variable { is_from_project, ..Variable::parse(text.as_ref()) }];
    Settings { env, ..Settings::default() }
}

#[test]
fn the_tmp_is_private_unless_the_launch_names_something_outside_its_own_directories() {
    for (line, expected) in [
        ("/bin/app data/tmp/x", Ok("")),
        ("/bin/sh -c 'echo >/tmp/x'", Ok("")),
        ("/tmp/build/app", Ok("build")),
        ("/tmp/build/app /tmp/build/out", Ok("build")),
        ("cd /tmp/data /tmp/build/app out", Ok("build, data")),
        ("LD_LIBRARY_PATH=/tmp/build:/usr/lib /tmp/build/app", Ok("build")),
        ("CACHE=/tmp OLDPWD=/tmp/data /bin/app", Ok("")),
        ("ANY_NAME=/tmp/agent /bin/app", Ok("agent")),
        ("TMP=/tmp/data HF_HOME=/tmp/data/hf /bin/app", Ok("data")),
        ("SSH_AUTH_SOCK=/tmp/gone /bin/app", Ok("")),
        ("X_SOCKET=/tmp/.X11-unix/X0 /bin/app", Ok("")),
        ("CUDA_MPS_PIPE_DIRECTORY=/tmp/nvidia-mps /bin/app", Ok("")),
        ("/bin/app --out=/tmp/new", Err("an argument names /tmp/new")),
        ("/tmp/build/app /tmp/data/x", Err("an argument names /tmp/data/x")),
        ("/tmp/build/app /tmp/build.lock", Err("an argument names /tmp/build.lock")),
        ("/bin/app '/tmp/run 12:30'", Err("an argument names /tmp/run 12")),
        ("TMP=/tmp/data /bin/app /tmp/data", Err("an argument names /tmp/data")),
        ("/bin/ls /tmp", Err("an argument names /tmp")),
        ("HF_HOME=/tmp/hf /bin/app", Err("HF_HOME points there")),
        ("PYTHONPATH=/usr/lib:/tmp/data /bin/app", Err("PYTHONPATH points there")),
        ("cd /tmp /bin/app", Err("it is the working directory")),
        ("/tmp/app", Err("/tmp/app is directly in it")),
    ] {
        assert_eq!(tmp_of(Case::of(line)), expected.map(Into::into).map_err(Into::into), "{line}");
    }
}

#[test]
fn only_the_users_own_choice_shows_the_hosts_tmp_to_an_image() {
    for (line, settings, is_private) in [
        ("HF_HOME=/tmp/hf /bin/app", Settings::default(), true),
        ("/bin/app /tmp/home/out", Settings::default(), true),
        ("/bin/app", setting("HF_HOME=/tmp/hf", true), true),
        ("/bin/app", setting("SSH_AUTH_SOCK=/tmp/agent", true), true),
        ("/bin/app", setting("HF_HOME=/tmp/hf", false), false),
        ("HF_HOME=/tmp/hf /bin/app", setting("HF_HOME", false), false),
        ("/bin/app /tmp/out", Settings::default(), false),
    ] {
        let tmp = tmp_of(Case { settings, has_image: true, ..Case::of(line) });
        assert_eq!(tmp.ok(), is_private.then(String::new), "{line}");
    }
}

#[test]
fn tmpdir_is_the_users_own_or_a_private_directory_on_the_same_disk() {
    let big = || PathBuf::from("/big");
    for (tmpdir, has_image, expected, cache) in [
        (UserTmpdir::Default, false, PRIVATE_TMPDIR, Some("/tmp/torchinductor_me")),
        (UserTmpdir::Own(big()), false, "/big", None),
        (UserTmpdir::Shared(big()), false, "/big/cudabox-0000002a", Some("/big/torchinductor_me")),
        (UserTmpdir::NoExec(big()), false, PRIVATE_TMPDIR, Some("/big/torchinductor_me")),
        (UserTmpdir::Own(big()), true, "/big/cudabox-0000002a", None),
        (UserTmpdir::Default, true, PRIVATE_TMPDIR, None),
    ] {
        let name = format!("{tmpdir:?}, image: {has_image}");
        let plan = Case { tmpdir, has_image, ..Case::of("TMPDIR=/big /bin/app") }.plan().unwrap();
        assert_eq!(variable(&plan, "TMPDIR").unwrap(), expected, "{name}");
        assert_eq!(variable(&plan, "TORCHINDUCTOR_CACHE_DIR").as_deref(), cache, "{name}");
        let is_mounted = plan.layout.mounts.contains(&Mount::writable(expected, expected));
        assert_eq!(is_mounted, has_image, "{name}");
    }
}

#[test]
fn an_images_home_is_private_with_either_tmp() {
    let backing = format!("{STORE}/sessions/s.0000002a/tmp/home/.cache");
    for (line, home) in [("/bin/app", "/tmp/home"), ("/bin/app /tmp/out", "/dev/cudabox/home")] {
        let mounts = vec![Mount::writable("/models", "/tmp/home/.cache")];
        let plan = Case { has_image: true, mounts, ..Case::of(line) }.plan().unwrap();
        assert_eq!(variable(&plan, "HOME").unwrap(), home);
        assert!(plan.layout.mounts.contains(&Mount::writable("/models", format!("{home}/.cache"))));
        assert_eq!(plan.host_setup.mount_points, [(backing.clone().into(), "/models".into())]);
    }
}

/// A different mount or variable would make Compose create an existing devcontainer again.
#[test]
fn a_devcontainer_has_the_mounts_that_it_had_in_the_first_release() {
    let case = Case { placement: Placement::Devcontainer, has_image: true, ..Case::of("/bin/app") };
    let plan = Case { tmpdir: UserTmpdir::Own("/big".into()), ..case }.plan().unwrap();
    let targets = plan.layout.mounts.iter().map(|mount| mount.target.to_str().unwrap());
    let expected = [
        "/dev/cudabox/init",
        "/dev/cudabox/toolkits/opt/cuda",
        "/etc/group",
        "/etc/passwd",
        "/home/me",
        "/tmp",
    ];
    assert_eq!(Vec::from_iter(targets), expected);
    assert_eq!(["TMPDIR", "HOME"].map(|it| variable(&plan, it).unwrap()), ["/tmp", "/tmp/home"]);
}

#[test]
fn a_debugger_attaches_from_outside_only_if_it_would_see_what_the_box_sees() {
    let no_network = Settings { network: Some(Network::None), ..Settings::default() };
    for (case, expected) in [
        (Case::of("/bin/app"), true),
        (Case { has_image: true, ..Case::of("/bin/app") }, false),
        (Case { settings: no_network, ..Case::of("/bin/app") }, false),
    ] {
        assert_eq!(case.plan().unwrap().job.attach.outside_variables.is_some(), expected);
    }
}

#[test]
fn a_workload_adds_its_tool_and_its_variables() {
    let workload = Workload {
        tool: Some(Tool::Debugger),
        tool_arguments: vec!["--args".into()],
        variables: vec![("A", Some("new".into())), ("B", None)],
        ..Workload::default()
    };
    let plan =
        Case { workload, ..Case::of("A=/tmp/a B=/tmp/b DISPLAY=:0 /bin/app x") }.plan().unwrap();
    assert_eq!(plan.job.argv, ["/opt/cuda/bin/cuda-gdb", "--args", "/bin/app", "x"]);
    assert_eq!(
        ["A", "B", "DISPLAY"].map(|it| variable(&plan, it)),
        [Some("new".into()), None, None]
    );
    assert!(matches!(plan.tmp, Some(TmpPlan::Private(_))));
}

#[test]
fn a_description_shows_no_value_of_the_users() {
    let case =
        Case { settings: setting("TOKEN=/tmp/hush", false), ..Case::of("KEY=hush /bin/app") };
    let plan = case.plan().unwrap();
    let text = Vec::from_iter(plan.describe().into_iter().chain([plan.launch_line()]));
    assert!(text.iter().any(|line| line.contains("TOKEN points there")));
    assert!(text.iter().all(|line| !line.contains("hush")), "{text:?}");
}
