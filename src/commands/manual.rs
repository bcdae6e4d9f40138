//! Man pages and shell completions, made from the command line's own description.

use std::path::PathBuf;

use clap_complete::Shell;

use crate::error::{Result, usage};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put them, such as /usr/local/share
    directory: PathBuf,
}

pub fn write(Arguments { directory }: &Arguments, mut command: clap::Command) -> Result<()> {
    let mut write = || {
        let make =
            |part| std::fs::create_dir_all(directory.join(part)).map(|()| directory.join(part));
        clap_mangen::generate_to(command.clone().disable_help_subcommand(true), make("man/man1")?)?;
        for (shell, part, name) in [
            (Shell::Bash, "bash-completion/completions", "osmosis"),
            (Shell::Zsh, "zsh/vendor-completions", "_osmosis"),
            (Shell::Fish, "fish/vendor_completions.d", "osmosis.fish"),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "osmosis", &mut script);
            std::fs::write(make(part)?.join(name), script)?;
        }
        Ok(())
    };
    write().map_err(|error: std::io::Error| {
        usage!("cannot write under {}: {error}", directory.display())
    })
}
