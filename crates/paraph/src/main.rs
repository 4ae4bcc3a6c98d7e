//! The `paraph` program. It parses, calls and prints.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
