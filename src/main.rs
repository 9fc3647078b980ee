//! The `cudabox` binary.

fn main() -> std::process::ExitCode {
    cudabox::main()
}
