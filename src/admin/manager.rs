//! Changes to a running switch, one at a time. Each is made whole, and saved if it is to last, or not at all.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracing::{info, warn};

use crate::config::{Config, Keys, Overlay, Overlays, PortSettings};
use crate::error::{Code, Result, failure, usage};
use crate::host::StateDirectory;
use crate::runtime::{Handle, Switch};

/// Reads the settings again, as they were read at start.
pub type Reload = Arc<dyn Fn() -> Result<Config> + Send + Sync>;

/// The file's settings with each overlay's changes. What the file no longer allows is logged and left out.
pub fn combine(file: Config, overlays: &Overlays) -> Config {
    let kept = overlays
        .kept
        .apply(file, |why| warn!("a change in the state directory is left out: {why}"));
    overlays
        .passing
        .apply(kept, |why| warn!("a change that was made by command is left out: {why}"))
}

struct Changes {
    overlays: Overlays,
    is_handing_over: bool,
}

pub struct Manager {
    pub switch: Handle,
    pub state: Option<StateDirectory>,
    settings: Reload,
    changes: Mutex<Changes>,
}

/// While this lives, every change is refused.
pub struct Moratorium<'a>(&'a Manager);

impl Drop for Moratorium<'_> {
    fn drop(&mut self) {
        self.0.changes.lock().unwrap_or_else(PoisonError::into_inner).is_handing_over = false;
    }
}

impl Manager {
    pub fn new(
        switch: Handle,
        settings: Reload,
        state: Option<StateDirectory>,
        overlays: Overlays,
    ) -> Self {
        Self {
            switch,
            state,
            settings,
            changes: Mutex::new(Changes { overlays, is_handing_over: false }),
        }
    }

    fn turn(&self) -> Result<MutexGuard<'_, Changes>> {
        let changes = self.changes.lock().unwrap_or_else(PoisonError::into_inner);
        match changes.is_handing_over {
            true => {
                Err(failure!("another process is taking the switch over. Try again in a moment")
                    .with_code(Code::Busy))
            }
            false => Ok(changes),
        }
    }

    /// Keeps all other changes away until the result is dropped.
    pub fn hold_changes(&self) -> Result<impl Sized> {
        self.turn()
    }

    /// Removes the ports whose processes have gone, unless another change is under way.
    pub fn retire_endpoints(&self) -> Result<()> {
        let turn = self.changes.try_lock().ok().filter(|changes| !changes.is_handing_over);
        turn.map_or(Ok(()), |_turn| self.switch.with(Switch::retire_endpoints))
    }

    /// For a handover. Returns the changes that are in no file.
    pub fn stop_changes(&self) -> Result<(Moratorium<'_>, Overlay)> {
        let mut changes = self.turn()?;
        changes.is_handing_over = true;
        Ok((Moratorium(self), changes.overlays.passing.clone()))
    }

    /// `edit` makes the next settings from those in force, and notes what it did. Returns a line for each change.
    fn change(
        &self,
        persist: bool,
        edit: impl FnOnce(&Config, &mut Overlays) -> Result<Config>,
    ) -> Result<Vec<String>> {
        if persist && self.state.is_none() {
            return Err(usage!(
                "the switch has no state directory to keep it in. Start it with --state-dir"
            )
            .with_code(Code::NotSaved));
        }
        let mut changes = self.turn()?;
        let (before, mut overlays) =
            (self.switch.with(|switch| Ok(switch.config().clone()))?, changes.overlays.clone());
        let wanted = edit(&before, &mut overlays)?;
        let state = self.state.as_ref().filter(|_| overlays.kept != changes.overlays.kept);
        let draft = state.map(|state| state.prepare(overlays.kept.clone())).transpose()?;
        let news = self.switch.with(|switch| switch.change(wanted))?;
        if let Some(Err(error)) = draft.map(|draft| draft.commit()) {
            return self.switch.with(|switch| switch.change(before)).and(Err(error));
        }
        changes.overlays = overlays;
        news.iter().for_each(|line| info!("{line}"));
        Ok(news)
    }

    /// Logs what changed, or the refusal.
    pub fn reload(&self) -> Result<Vec<String>> {
        let outcome = self.change(false, |running, overlays| {
            overlays.passing = Overlay::default();
            combine((self.settings)()?, overlays).with_endpoints_of(running)
        });
        match &outcome {
            Ok(_) => info!("reloaded"),
            Err(error) => warn!("not reloaded: {error}"),
        }
        outcome
    }

    /// The name of the port in the file that has this one's name or device. It would win over a kept one.
    fn rival_in_file(&self, port: &PortSettings) -> Option<String> {
        let file = (self.settings)().ok()?;
        file.ports.iter().find(|other| is_twin(other, port)).map(|other| other.name().into())
    }

    pub fn add(
        &self,
        mut table: toml::Table,
        may_exist: bool,
        persist: bool,
    ) -> Result<Vec<String>> {
        let port = PortSettings::from_table(&table)?;
        self.change(persist, |config, overlays| {
            let twin = config.ports.iter().find(|other| is_twin(other, &port));
            let same = twin.filter(|twin| twin.device == port.device);
            let has_name = same.is_some_and(|same| same.name() == port.name());
            if let Some(same) = same.filter(|_| may_exist && (has_name || port.name().is_empty())) {
                table.retain(|key, _| !PortSettings::FIXED_KEYS.contains(&key));
                let keys = Keys { set: table, ..Keys::default() };
                return self.set_keys(config, overlays, same.name(), keys, persist);
            }
            if let Some(same) = same.filter(|_| has_name) {
                let error = usage!("{same} is there already. Use `port set`, or --may-exist");
                return Err(error.with_code(Code::Exists));
            }
            if twin.is_none()
                && persist
                && let Some(rival) = self.rival_in_file(&port)
            {
                let error = usage!(
                    "port {rival} of the file has that name or device, and would come back in its place. Take it out of the file first"
                );
                return Err(error.with_code(Code::Exists));
            }
            let wanted = config.with_port(port.clone()).map_err(|error| {
                if twin.is_some() { error.with_code(Code::Exists) } else { error }
            })?;
            overlays.note_added(wanted.ports.last().expect("it has been added"), persist);
            Ok(wanted)
        })
    }

    pub fn set(&self, name: &str, keys: Keys, persist: bool) -> Result<Vec<String>> {
        self.change(persist, |config, overlays| {
            self.set_keys(config, overlays, name, keys, persist)
        })
    }

    fn set_keys(
        &self,
        config: &Config,
        overlays: &mut Overlays,
        name: &str,
        keys: Keys,
        persist: bool,
    ) -> Result<Config> {
        let wanted = config.with_keys(name, &keys)?;
        let port = wanted.port(name)?;
        if persist && self.rival_in_file(port).is_some_and(|rival| rival == name) {
            overlays.note_in_file(name);
        }
        overlays.note_changed(port, keys, persist);
        Ok(wanted)
    }

    /// A port that only the state directory has, because the file left no room for it, is removed too.
    pub fn remove(&self, name: &str, if_exists: bool) -> Result<Vec<String>> {
        self.change(false, |config, overlays| {
            let (found, is_kept) = (config.port(name), overlays.kept.adds(name));
            overlays.note_removed(name, found.is_ok());
            match found {
                Ok(_) => config.without_port(name),
                Err(_) if if_exists || is_kept => Ok(config.clone()),
                Err(error) => Err(error),
            }
        })
    }

    pub fn enable(&self, name: &str, is_enabled: bool) -> Result<Vec<String>> {
        let _turn = self.turn()?;
        self.switch.with(|switch| switch.enable(name, is_enabled))?;
        let line = format!("port {name}: {}", if is_enabled { "brought up" } else { "taken down" });
        info!("{line}");
        Ok(vec![line])
    }
}

fn is_twin(one: &PortSettings, other: &PortSettings) -> bool {
    one.device.is_same_as(&other.device) || one.name() == other.name()
}
