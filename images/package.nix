# The CLI. It has no wrapper script, because the user's program would inherit the wrapper's PATH
# and LD_LIBRARY_PATH.
{
  autoAddDriverRunpath,
  bubblewrap,
  installShellFiles,
  lib,
  rustPlatform,
  stdenv,
}:
let
  crate = (lib.importTOML ../Cargo.toml).package;
in
rustPlatform.buildRustPackage {
  pname = crate.name;
  inherit (crate) version;

  src = lib.fileset.toSource {
    root = ../.;
    fileset = lib.fileset.unions [
      ../Cargo.lock
      ../Cargo.toml
      (lib.fileset.maybeMissing ../benches)
      ../examples
      ../images
      ../src
      ../tests
    ];
  };
  cargoLock.lockFile = ../Cargo.lock;

  # ring and zstd-sys include their C sources, and need only the C compiler.
  nativeBuildInputs = [
    autoAddDriverRunpath
    installShellFiles
  ];
  env.CUDABOX_BWRAP = lib.getExe bubblewrap;

  # The tests need namespaces and a network.
  doCheck = false;

  postInstall = lib.optionalString (stdenv.buildPlatform.canExecute stdenv.hostPlatform) ''
    for shell in bash zsh fish; do
      $out/bin/cudabox generate completions $shell > cudabox.$shell
      installShellCompletion cudabox.$shell
    done
    mkdir man-pages
    $out/bin/cudabox generate man man-pages
    installManPage man-pages/*.1
  '';

  meta = {
    inherit (crate) description;
    license = lib.licenses.mit;
    mainProgram = "cudabox";
    platforms = lib.platforms.linux;
  };
}
