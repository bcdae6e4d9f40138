//! Parallel programs that reach a switch through the libfabric provider.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Namespace, TempDir, run, tempdir};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
/// What makes Open MPI use the provider.
pub const THROUGH_OSMOSIS: &str =
    "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include osmosis";

/// A directory with the provider, the programs that have been built, and the switches' sockets.
pub struct Parallel(TempDir);

impl Parallel {
    /// The provider is the one that cargo has built beside the running test.
    #[expect(clippy::new_without_default, reason = "it makes files")]
    pub fn new() -> Self {
        let directory = tempdir().unwrap();
        let library = std::env::current_exe().unwrap().with_file_name("libosmosis_provider.so");
        std::os::unix::fs::symlink(library, directory.path().join("libosmosis-fi.so")).unwrap();
        Self(directory)
    }

    /// Where its programs run.
    pub fn directory(&self) -> &Path {
        self.0.path()
    }

    /// The socket of the `nth` switch.
    pub fn socket(&self, nth: usize) -> PathBuf {
        self.directory().join(format!("{nth}.sock"))
    }

    /// The table that gives the `nth` switch that socket. More keys may follow it.
    pub fn table(&self, nth: usize) -> String {
        format!("[messages]\nsocket = {:?}\n", self.socket(nth))
    }

    fn build(&self, compiler: &str, source: &str, name: &str, flags: &[&str]) -> PathBuf {
        let output = self.directory().join(name);
        if !output.exists() {
            let mut command = Command::new(compiler);
            run(command
                .args(["-O2", "-Wall", "-Wextra", "-Werror"])
                .args(flags)
                .arg(Path::new(SOURCES).join(source))
                .args(["-lfabric", "-o"])
                .arg(&output));
        }
        output
    }

    /// A scenario of `ranks.c`, with a rank on each of `switches`.
    pub fn ranks(&self, scenario: &str, number: usize, switches: &[usize]) -> Command {
        let mut command = Command::new(self.build("cc", "ranks.c", "ranks", &[]));
        command
            .arg(scenario)
            .arg(number.to_string())
            .args(switches.iter().map(|&nth| self.socket(nth)));
        command.env("FI_PROVIDER_PATH", self.directory()).env("FI_PROVIDER", "osmosis");
        command
    }

    /// The flags of `mpirun` that load the PMPI library.
    pub fn with_pmpi(&self) -> String {
        format!(
            "-x LD_PRELOAD={}",
            self.build(
                "mpicc.openmpi",
                "../../../mpi/osmosis-pmpi.c",
                "libosmosis-pmpi.so",
                &["-shared", "-fPIC"]
            )
            .display()
        )
    }

    /// The words that run `mpi_program.py`.
    pub fn python_program() -> String {
        format!("/usr/bin/python3 -m mpi4py {SOURCES}/mpi_program.py")
    }

    /// Open MPI in `host`, with a rank of `program` on each of `switches`. Flags before the program's name are for each rank.
    pub fn mpirun(
        &self,
        host: &Namespace,
        transport: &str,
        switches: &[usize],
        program: &str,
    ) -> Command {
        let mut command = host.command("mpirun.openmpi");
        command
            .args(["--allow-run-as-root", "--oversubscribe", "--timeout", "300"])
            .args(transport.split_whitespace());
        let rank = |&nth: &usize| {
            format!("-np 1 -x FI_OSMOSIS_SOCKET={} {program}", self.socket(nth).display())
        };
        command.args(switches.iter().map(rank).collect::<Vec<_>>().join(" : ").split_whitespace());
        command.env("FI_PROVIDER_PATH", self.directory()).current_dir(self.directory());
        command
    }
}
