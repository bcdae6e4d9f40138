//! The changes that commands have made to the ports of a file.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Config, PortSettings};
use crate::error::{Error, Result};

/// A change to the keys of a `[[port]]` table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Keys {
    #[serde(skip_serializing_if = "toml::Table::is_empty")]
    pub set: toml::Table,
    /// These go back to their defaults.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unset: BTreeSet<String>,
}

impl Keys {
    /// Makes it the same as itself and then `later`.
    fn extend(&mut self, later: Self) {
        self.set.retain(|key, _| !later.unset.contains(key));
        self.unset.retain(|key| !later.set.contains_key(key));
        self.set.extend(later.set);
        self.unset.extend(later.unset);
    }
}

/// Ports are known by their names.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overlay {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    removed: BTreeSet<String>,
    #[serde(rename = "change", skip_serializing_if = "BTreeMap::is_empty")]
    changed: BTreeMap<String, Keys>,
    #[serde(rename = "port", skip_serializing_if = "Vec::is_empty")]
    added: Vec<PortSettings>,
}

impl Overlay {
    /// Whether the port with this name is one that it adds.
    pub fn adds(&self, name: &str) -> bool {
        self.added.iter().any(|port| port.name() == name)
    }

    /// Says whether it added the port.
    fn forget(&mut self, name: &str) -> bool {
        self.changed.remove(name);
        self.added.extract_if(.., |port| port.name() == name).count() > 0
    }

    fn put(&mut self, port: &PortSettings) {
        self.forget(port.name());
        self.added.push(port.as_written());
    }

    /// Makes each change that `config` allows, and gives `skip` the reason for each that it does not.
    pub fn apply(&self, mut config: Config, mut skip: impl FnMut(Error)) -> Config {
        let mut take = |change: &dyn Fn(&Config) -> Result<Config>| match change(&config) {
            Ok(changed) => config = changed,
            Err(error) => skip(error),
        };
        self.removed.iter().for_each(|name| take(&|config| config.without_port(name)));
        self.changed.iter().for_each(|(name, keys)| take(&|config| config.with_keys(name, keys)));
        self.added.iter().for_each(|port| take(&|config| config.with_port(port.clone())));
        config
    }
}

/// The settings in force are those of the file, then `kept`, and then `passing`.
#[derive(Clone, Debug, Default)]
pub struct Overlays {
    /// What is in the state directory.
    pub kept: Overlay,
    /// What lasts only until a reload or a restart.
    pub passing: Overlay,
}

impl Overlays {
    pub fn note_added(&mut self, port: &PortSettings, is_kept: bool) {
        if is_kept {
            self.passing.forget(port.name());
            self.passing.removed.remove(port.name());
        }
        if is_kept { &mut self.kept } else { &mut self.passing }.put(port);
    }

    /// Drops a kept port that the file has gained, so that later changes go to the file's.
    pub fn note_in_file(&mut self, name: &str) {
        self.kept.added.retain(|port| port.name() != name);
    }

    /// `port` has `keys` already. To keep a change is to keep the port as it now is, because the change
    /// may make no sense without those before it.
    pub fn note_changed(&mut self, port: &PortSettings, keys: Keys, is_kept: bool) {
        let name = port.name();
        if self.passing.adds(name) || (is_kept && self.kept.adds(name)) {
            return self.note_added(port, is_kept);
        }
        self.passing.changed.entry(name.into()).or_default().extend(keys);
        if is_kept && let Some(keys) = self.passing.changed.remove(name) {
            self.kept.changed.entry(name.into()).or_default().extend(keys);
        }
    }

    /// A port of the file comes back with the next reload, and as the file has it.
    pub fn note_removed(&mut self, name: &str, was_there: bool) {
        if !(self.kept.forget(name) | self.passing.forget(name)) && was_there {
            self.passing.removed.insert(name.into());
        }
    }
}
