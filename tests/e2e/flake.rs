//! Evaluates the flake with real Nix and a fake nixpkgs, and uses a toolchain from a real store.

use std::fs;

use serde_json::Value;

use crate::lab::SOURCE;
use crate::lab::engines::installed;
use crate::lab::user::User;
use crate::support::Ready;
use crate::support::run::Run;
use crate::{needs_root, tests};

tests! {
    ONCE: [the_flake_evaluates],
    BWRAP: [a_toolchain_in_the_store_works],
}

fn the_flake_evaluates(user: User) -> Ready {
    installed(&["nix-instantiate"])?;
    let mut command = std::process::Command::new("nix-instantiate");
    command
        .args(["--eval", "--strict", "--json", "--store", "dummy://", "--argstr", "root", SOURCE]);
    command.arg(format!("{SOURCE}/tests/fixtures/flake-check.nix")).env("HOME", &user.home);
    let outputs: Value = serde_json::from_str(&command.succeeds().stdout).unwrap();
    assert_eq!(outputs["x86_64-linux"]["package"], concat!("cudabox-", env!("CARGO_PKG_VERSION")));
    assert_eq!(outputs["aarch64-linux"]["toolchain"][0], "cuda_gdb");
    Ok(())
}

/// As in nixpkgs, each tool is a package, and the toolkit is a tree of links to them.
const TOOLKIT: &str = r#"{ tools }: let
    make = name: script: derivation {
        inherit name; system = builtins.currentSystem; builder = "/bin/sh"; PATH = "/usr/bin:/bin";
        args = [ "-ec" "mkdir -p $out/bin; cd $out/bin; ${script}" ];
    };
    package = name: make name ''printf '#!/bin/sh\nexec ${tools}/${name} "$@"' >${name}; chmod +x ${name}'';
in make "toolkit" "ln -s ${package "cuda-gdb"}/bin/* ${package "nvdisasm"}/bin/* ."
"#;

fn a_toolchain_in_the_store_works(user: User) -> Ready {
    needs_root("to have a store")?;
    installed(&["nix-build"])?;
    fs::metadata("/nix").map_err(|_| "there is no /nix to mount a store on")?;
    let tools = user.debugger().parent().unwrap().to_owned();
    let mut build = std::process::Command::new("nix-build");
    build.args(["--no-out-link", "--no-sandbox", "--no-substitute", "--build-users-group", ""]);
    build.args(["--expr", TOOLKIT, "--argstr", "tools"]).arg(tools).env("HOME", "/srv/lab");
    let toolkit = build.succeeds().stdout.trim().to_owned();

    user.compile("app", "int main(void) {}", &[]);
    let debug = "--batch --ex start --ex 'shell nvdisasm --version' ./app";
    let ended = user.boxed(&format!("debug --toolchain {toolkit} {debug}")).succeeds();
    ended.prints("breakpoint 1, main").prints("CUDA disassembler");
    // `nix develop` puts the toolkit first on PATH.
    let mut plan = user.boxed("debug --toolchain auto --dry-run ./app");
    plan.env("PATH", format!("{toolkit}/bin:/usr/bin:/bin"))
        .succeeds()
        .prints(&format!("{toolkit}/bin/cuda-gdb"));
    Ok(())
}
