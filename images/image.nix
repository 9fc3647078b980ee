# A script that streams the debug image. The driver's files never go in: they must match the host's.
{
  bashInteractive,
  coreutils,
  dockerTools,
  gnugrep,
  gnused,
  lib,
  stdenv,
  toolchain,
}:
let
  inherit (stdenv.hostPlatform) libDir;
in
dockerTools.streamLayeredImage {
  name = "cudabox-nix";
  tag = "latest";

  # NVIDIA's cuda-gdb and compute-sanitizer start as shell scripts.
  contents = [
    bashInteractive
    coreutils
    dockerTools.binSh
    dockerTools.usrBinEnv
    gnugrep
    gnused
  ];

  # Programs built outside Nix name the loader by its standard path, and `--image` checks for it.
  extraCommands = ''
    mkdir -p ${libDir} usr/local
    ln -s ${stdenv.cc.bintools.dynamicLinker} ${libDir}/
    ln -s ${toolchain} usr/local/cuda
    mkdir -m 1777 tmp
  '';

  config = {
    Cmd = [ "/bin/bash" ];
    Env = [
      "PATH=/usr/local/cuda/bin:/bin:/usr/bin"
      # nvcc links the C++ library, and Nix's loader does not search for it by itself.
      "LD_LIBRARY_PATH=${lib.makeLibraryPath [ stdenv.cc.cc ]}"
    ];
  };

  passthru = { inherit toolchain; };
}
