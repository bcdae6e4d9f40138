//! What a node has heard of other nodes that takes memory to keep: whom it refuses, and how their files differ.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use dataplane::carrier::segment::{Objection, Refusal};

use super::Switch;
use crate::config::terms;
use crate::error::Result;
use crate::runtime::Report;
use crate::runtime::worker::Worker;

/// A node that is refused is heard at least once a second.
const REFUSAL_LASTS: Duration = Duration::from_secs(3);
/// Anybody can announce a name, so no more are kept.
const MAX_REFUSALS: usize = 256;

/// Both are by the node's name.
#[derive(Clone, Debug, Default)]
pub struct Disagreements {
    pub refusals: BTreeMap<String, (Objection, Instant)>,
    /// The digests of its terms and of this node's, and how the two differ if they do.
    pub files: BTreeMap<String, ([u32; 2], Option<String>)>,
}

impl Switch {
    pub(super) fn watch_other_nodes(&mut self, report: &Report) -> Result<()> {
        let (config, Disagreements { refusals, files }) = (&self.config, &mut self.disagreements);
        let (Some(member), Some(counters)) = (&config.membership, &report.fabric) else {
            return Ok(());
        };
        while let Some(Refusal { key, name, objection }) = self.shared.refusals.pop() {
            let known = member.fabric.nodes.iter().find(|node| node.key() == key);
            let name =
                known.map_or_else(|| name.replace(char::is_control, " "), |node| node.name.clone());
            if refusals.len() < MAX_REFUSALS || known.is_some() {
                refusals.insert(name, (objection, Instant::now()));
            }
        }
        let is_listed = |name: &String| member.fabric.nodes.iter().any(|node| node.name == *name);
        refusals.retain(|name, (objection, heard_at)| {
            heard_at.elapsed() < REFUSAL_LASTS
                && !(*objection == Objection::Unknown && is_listed(name))
        });
        files.retain(|name, _| is_listed(name));

        let own = crc32fast::hash(member.fabric.terms.as_bytes());
        for node in &member.fabric.nodes {
            let (place, digests) = (node.place, [counters.peers[node.place].terms, own]);
            if digests[0] == 0 {
                files.remove(&node.name);
            } else if files.get(&node.name).is_none_or(|(seen, _)| *seen != digests) {
                let read = move |worker: &mut Worker| {
                    worker.node().map(|node| node.terms_of(place).to_vec())
                };
                let theirs =
                    self.threads.ask(|_| read)?.swap_remove(0).filter(|text| !text.is_empty());
                let differences = theirs.and_then(|text| {
                    terms::differences(&member.fabric.terms, &String::from_utf8_lossy(&text))
                });
                files.insert(node.name.clone(), (digests, differences));
            }
        }
        Ok(())
    }
}
