//! The `osmosis` command.

fn main() -> std::process::ExitCode {
    osmosis::main()
}
