//! Ordinary logins have variables that point into `/tmp`. They must still get a private `/tmp`.
//!
//! In each value, `~` stands for a prefix under `/tmp` that no other test uses.

use std::os::unix::net::UnixListener;

use crate::lab::user::User;
use crate::support::run::Run;
use crate::tests;

tests! {
    WITH_NAMESPACES: [
        every_login_gets_a_private_tmp_and_keeps_its_sockets,
    ],
}

struct Login {
    name: &'static str,
    variables: &'static [(&'static str, &'static str)],
    /// The sockets and files that programs in the box must still reach.
    sockets: &'static [&'static str],
    files: &'static [&'static str],
}

const LOGINS: [Login; 9] = [
    Login {
        name: "GNOME",
        variables: &[
            ("SESSION_MANAGER", "local/pc:@~ICE-unix/1841,unix/pc:~ICE-unix/1841"),
            ("DBUS_SESSION_BUS_ADDRESS", "unix:path=~dbus-Xk3,guid=5f1c"),
            ("GNOME_KEYRING_CONTROL", "~keyring-a1"),
            ("GPG_AGENT_INFO", "~gpg-b2/S.gpg-agent:0:1"),
            ("OLDPWD", "~earlier"),
            ("_", "~earlier/tool"),
        ],
        sockets: &["~ICE-unix/1841", "~dbus-Xk3", "~keyring-a1/control", "~gpg-b2/S.gpg-agent"],
        files: &[],
    },
    Login {
        name: "KDE",
        variables: &[
            ("XAUTHORITY", "~xauth_Qr7"),
            ("ICEAUTHORITY", "~iceauth_Lm2"),
            ("XDG_RUNTIME_DIR", "~runtime-me"),
            ("PAM_KWALLET5_LOGIN", "~kwallet5_me.socket"),
        ],
        sockets: &["~runtime-me/bus", "~kwallet5_me.socket"],
        files: &["~iceauth_Lm2"],
    },
    Login {
        name: "SSH with an agent and Kerberos",
        variables: &[
            ("SSH_AUTH_SOCK", "~ssh-XXXXa9/agent.2210"),
            ("SSH_USER_AUTH", "~sshauth.h3"),
            ("KRB5CCNAME", "FILE:~krb5cc_1000_Zq"),
        ],
        sockets: &["~ssh-XXXXa9/agent.2210"],
        files: &["~krb5cc_1000_Zq"],
    },
    Login {
        name: "tmux, after its SSH connection has closed",
        variables: &[("TMUX", "~tmux-1000/default,3120,0"), ("SSH_AUTH_SOCK", "~ssh-gone/agent.1")],
        sockets: &["~tmux-1000/default"],
        files: &[],
    },
    Login {
        name: "Slurm",
        variables: &[
            ("TMPDIR", "/tmp"),
            ("SLURM_TMPDIR", "~job-812"),
            ("PMIX_SERVER_TMPDIR", "~pmix.812.0"),
            ("PMIX_SYSTEM_TMPDIR", "/tmp"),
            ("OMPI_MCA_orte_top_session_dir", "~ompi.node1.1000"),
        ],
        sockets: &["~pmix.812.0/pmix-44"],
        files: &["~job-812/input"],
    },
    Login {
        name: "nix develop",
        variables: &[
            ("NIX_BUILD_TOP", "~nix-shell.R4"),
            ("TMPDIR", "~nix-shell.R4"),
            ("TEMPDIR", "~nix-shell.R4"),
            ("TEMP", "~nix-shell.R4"),
            ("TMP", "~nix-shell.R4"),
            ("NIX_ATTRS_JSON_FILE", "~nix-shell.R4/.attrs.json"),
        ],
        sockets: &[],
        files: &["~nix-shell.R4/.attrs.json"],
    },
    Login {
        name: "VS Code",
        variables: &[
            ("VSCODE_IPC_HOOK_CLI", "~vscode-ipc-6d.sock"),
            ("VSCODE_GIT_IPC_HANDLE", "~vscode-git-9e.sock"),
            ("REMOTE_CONTAINERS_IPC", "~vscode-remote-containers-ipc-0b.sock"),
            ("REMOTE_CONTAINERS_SOCKETS", "[\"~vscode-ssh-auth-0b.sock\",\"/tmp/.X11-unix/X0\"]"),
            ("ZDOTDIR", "~me-code-zsh"),
        ],
        sockets: &["~vscode-ipc-6d.sock", "~vscode-git-9e.sock"],
        files: &["~me-code-zsh/.zshrc"],
    },
    Login {
        name: "a terminal in Neovim, from an AppImage",
        variables: &[
            ("NVIM", "~nvim.me/Ab/nvim.77.0"),
            ("APPDIR", "~.mount_nvim"),
            ("VIMRUNTIME", "~.mount_nvim/usr/share/nvim/runtime"),
        ],
        sockets: &["~nvim.me/Ab/nvim.77.0"],
        files: &["~.mount_nvim/usr/share/nvim/runtime/filetype.lua"],
    },
    Login {
        name: "libpam-tmpdir",
        variables: &[("TMPDIR", "~user/1000"), ("TMP", "~user/1000"), ("TEMP", "~user/1000")],
        sockets: &[],
        files: &["~user/1000/notes"],
    },
];

fn every_login_gets_a_private_tmp_and_keeps_its_sockets(user: User) {
    let prefix = user.in_tmp("").display().to_string();
    let expand = |text: &str| text.replace('~', &prefix);
    let unrelated = user.file(user.in_tmp("unrelated"), "");
    for login in LOGINS {
        let listen = |socket: &&str| {
            let path = std::path::PathBuf::from(expand(socket));
            user.directory(path.parent().unwrap());
            UnixListener::bind(path).unwrap()
        };
        let _listeners: Vec<_> = login.sockets.iter().map(listen).collect();
        login.files.iter().for_each(|file| drop(user.file(expand(file), "")));

        let sockets = login.sockets.iter().map(|it| format!("test -S {}", expand(it)));
        let files = login.files.iter().map(|it| format!("test -f {}", expand(it)));
        let checks = sockets.chain(files).chain([format!("test ! -e {}", unrelated.display())]);
        let mut command =
            user.script("", &format!("set -ex; {}", Vec::from_iter(checks).join("; ")));
        command.envs(login.variables.iter().map(|(name, value)| (name, expand(value))));
        let ended = command.run();
        assert_eq!(ended.status, Some(0), "{}:\n{}", login.name, ended.stderr);
        ended.never_shows("kept");
    }
}
