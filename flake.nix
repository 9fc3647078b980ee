{
  description = "cuda-gdb in a headless box: a GPU that drives no display, a private /tmp, no root";

  # The crate needs Rust 1.95.
  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs =
    { self, nixpkgs }:
    let
      inherit (nixpkgs) lib;
      forEachSystem = lib.genAttrs [ "x86_64-linux" "aarch64-linux" ];

      isAccepted = license: license.free or false || license.shortName or "" == "CUDA EULA";

      # Only the shell and the image use these packages, so the CLI needs nothing unfree.
      withCuda = forEachSystem (
        system:
        let
          pkgs = import nixpkgs {
            inherit system;
            config.allowUnfreePredicate = it: lib.all isAccepted (lib.toList it.meta.license);
          };
          # cuda_compat is a copy of the driver, and would be loaded instead of the host's.
          cuda = pkgs.cudaPackages.overrideScope (_: _: { cuda_compat = null; });
          # cudabox looks for the other tools in cuda-gdb's directory.
          toolchain = pkgs.symlinkJoin {
            name = "cudabox-toolchain";
            paths = map lib.getBin [
              cuda.cuda_gdb
              cuda.cuda_sanitizer_api
              cuda.cuda_cuobjdump
              cuda.cuda_nvdisasm
            ];
          };
        in
        {
          image = pkgs.callPackage ./images/image.nix { inherit toolchain; };
          shell = pkgs.mkShell {
            packages = [
              toolchain
              cuda.cuda_nvcc
              pkgs.bubblewrap
              pkgs.cargo
              pkgs.clippy
              pkgs.rust-analyzer
              pkgs.rustc
              pkgs.rustfmt
            ];
            buildInputs = [ cuda.cuda_cudart ];
            # Programs built in the shell then find the driver without LD_LIBRARY_PATH.
            NIX_LDFLAGS = "-rpath ${pkgs.addDriverRunpath.driverLink}/lib";
          };
        }
      );
    in
    {
      packages = forEachSystem (system: rec {
        default = cudabox;
        cudabox = nixpkgs.legacyPackages.${system}.callPackage ./images/package.nix { };
        inherit (withCuda.${system}) image;
      });

      apps = forEachSystem (system: {
        default = {
          type = "app";
          program = lib.getExe self.packages.${system}.cudabox;
        };
      });

      devShells = forEachSystem (system: {
        default = withCuda.${system}.shell;
      });

      overlays.default = final: prev: { cudabox = final.callPackage ./images/package.nix { }; };
    };
}
