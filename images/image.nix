# A script that writes a container image with cuda-gdb to standard output. The image has no driver
# files, because they must match the host's kernel module.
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

  # NVIDIA's cuda-gdb and compute-sanitizer are shell scripts.
  contents = [
    bashInteractive
    coreutils
    dockerTools.binSh
    dockerTools.usrBinEnv
    gnugrep
    gnused
  ];

  # Programs built outside Nix need the loader at its standard path, and `--image` checks for it.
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
