//! `osmosis doctor`, on whatever host this is. `tests/live/pci.rs` has it in a known one.

use serde_json::Value;

use crate::osmosis;

/// The exit status, and each check with its verdict and cure.
fn examine(file: Option<&str>) -> (i32, Vec<Value>) {
    let (directory, mut command) = (testbed::tempdir().unwrap(), osmosis("doctor --json"));
    if let Some(file) = file {
        std::fs::write(directory.path().join("file"), file).unwrap();
        command.args(["--config", "file"]).current_dir(&directory);
    }
    let output = command.output().unwrap();
    let findings = String::from_utf8(output.stdout).unwrap();
    (
        output.status.code().unwrap(),
        findings.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
    )
}

#[test]
fn every_check_that_is_not_ok_has_a_cure() {
    let (status, findings) = examine(None);
    for check in ["hugepages", "IOMMU", "driver binding", "CPUs", "permission"] {
        assert!(
            findings.iter().any(|finding| finding["check"].as_str().unwrap().starts_with(check)),
            "{check}"
        );
    }
    assert!(
        findings.iter().all(|finding| (finding["verdict"] == "ok") == finding["cure"].is_null())
    );
    assert_eq!(status, 0);
}

#[test]
fn it_fails_for_a_file_that_would_not_start() {
    assert_eq!(examine(Some("[[port]]\ndevice = 'net_null0'")).0, 0);
    let (status, findings) = examine(Some("workers = [1023]\n[[port]]\ndevice = 'nosuchnic0'"));
    let judged = |verdict: &str| {
        let those = findings.iter().filter(|finding| finding["verdict"] == verdict);
        those.map(|finding| finding["check"].as_str().unwrap()).collect::<Vec<_>>()
    };
    assert!(status == 1 && judged("failed") == ["CPUs"], "{findings:?}");
    assert!(judged("warning").contains(&"port p0 (nosuchnic0)"), "{findings:?}");
}
