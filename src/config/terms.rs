//! What the nodes of a fabric show each other of their files: a line for each node, port and setting.

use std::collections::BTreeSet;

use itertools::Itertools;

/// More differences than this are only counted.
const MAX_LISTED: usize = 8;

/// Says how another node's terms differ from ours, if they do. `theirs` came from the network, so
/// none of it is given raw.
pub fn differences(ours: &str, theirs: &str) -> Option<String> {
    let [ours, theirs] = [ours, theirs].map(|terms| terms.lines().collect::<BTreeSet<_>>());
    let key = |line: &str| line.split_once(" = ").map(|(key, _)| key.to_owned());
    let counterpart = |line: &str, others: &BTreeSet<&str>| {
        others
            .iter()
            .find(|other| key(line).is_some() && key(other) == key(line))
            .map(|other| super::file::quote(other))
    };
    let extra = theirs.difference(&ours).map(|line| {
        match (super::file::quote(line), counterpart(line, &ours)) {
            (line, Some(own)) => format!("it has `{line}`, and this node `{own}`"),
            (line, None) => format!("it has `{line}`, and this node does not"),
        }
    });
    let missing = ours.difference(&theirs).filter(|line| counterpart(line, &theirs).is_none());
    let listed = extra
        .chain(missing.map(|line| format!("it lacks `{line}`")))
        .take(MAX_LISTED + 1)
        .collect_vec();
    let rest = if listed.len() > MAX_LISTED { "; and more" } else { "" };
    (!listed.is_empty()).then(|| listed.iter().take(MAX_LISTED).join("; ") + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_paired_and_the_rest_is_listed() {
        let ours = "node a\nnode b\nmtu = 1500\nwindow = 256";
        assert_eq!(differences(ours, "window = 256\nnode b\nnode a\nmtu = 1500"), None);
        assert_eq!(
            differences(ours, "node a\nnode \x1bc\nmtu = 9000\nwindow = 256").unwrap(),
            "it has `mtu = 9000`, and this node `mtu = 1500`; it has `node  c`, and this node does not; it lacks `node b`"
        );
    }
}
