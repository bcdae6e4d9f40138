//! Reading a TOML file, and saying what is wrong with it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Result, nearest, usage};

/// How much of a user's text is quoted back.
const QUOTED_CHARS: usize = 100;

pub fn parse<T: DeserializeOwned>(path: &Path, max_mebibytes: usize) -> Result<T> {
    let text = read(path, max_mebibytes).map_err(|error| error.about(path.display()))?;
    toml::from_str(&text).map_err(|error| {
        let problem = explain(error.message());
        let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
            return usage!("{}: {problem}", path.display());
        };
        let index = before.matches('\n').count();
        let line = quote(text.lines().nth(index).unwrap_or_default().trim());
        usage!("{}, line {}: {problem}\n    {line}", path.display(), index + 1)
    })
}

pub fn parse_table<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let line = error
            .span()
            .and_then(|span| text.lines().nth(text.get(..span.start)?.matches('\n').count()));
        usage!("{}: {}", quote(line.unwrap_or("the port")), explain(error.message()))
    })
}

pub(super) fn read_bytes(path: &Path, max_mebibytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((max_mebibytes << 20) as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| usage!("cannot read the file: {error}"))?;
    if bytes.len() > max_mebibytes << 20 {
        return Err(usage!("the file is over the limit of {max_mebibytes} MiB"));
    }
    Ok(bytes)
}

pub(super) fn read(path: &Path, max_mebibytes: usize) -> Result<String> {
    let bytes = read_bytes(path, max_mebibytes)?;
    if matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, ..] | [_, 0, ..]) {
        return Err(usage!("the file is UTF-16 or not text. Save it as UTF-8"));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        usage!("line {line} is not UTF-8. Save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) fn quote(text: &str) -> String {
    let printable = |char: char| if char.is_control() { ' ' } else { char };
    let cut = if text.chars().count() > QUOTED_CHARS { "..." } else { "" };
    text.chars().take(QUOTED_CHARS).map(printable).chain(cut.chars()).collect()
}

/// Puts serde's message in the file's terms, and adds the nearest known word.
fn explain(message: &str) -> String {
    let kinds = [("unknown field `", "key"), ("unknown variant `", "value")];
    let unknown = kinds.iter().find_map(|(prefix, kind)| {
        Some((*kind, message.strip_prefix(prefix)?.rsplit_once("`, expected")?))
    });
    let Some((kind, (word, expected))) = unknown else {
        return match message.rsplit_once(", expected ") {
            Some((found, "a sequence")) => {
                format!("{}, expected a list: [[port]] for each port, or [1, 2]", quote(found))
            }
            Some((found, expected)) => format!("{}, expected {expected}", quote(found)),
            None => message.replace("missing field", "missing key"),
        };
    };
    let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    let cure = match nearest(word, known.iter().copied()) {
        Some(name) => format!("Did you mean `{name}`?"),
        None => format!("Here it can be {}", known.join(", ")),
    };
    format!("unknown {kind} `{}`. {cure}", quote(word))
}
