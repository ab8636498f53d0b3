//! Version 1 of the protocol between a host and its helper: one JSON document a frame.
//!
//! A library may meet the helper of any release, so this is frozen like an ABI table. Fields and
//! calls are never changed or removed; a helper answers `unsupported` to a call that it doesn't
//! know. Each question is complete in itself, so a helper can be replaced between any two.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use accelport_loader::{Fault, FaultKind, MAX_DEVICES, MAX_REPLY_BYTES, Record, Reply, Request};
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::registry::{Source, builtins};

/// The only argument of a program that is started as a helper.
pub(super) const ARGUMENT: &str = "--accelport-helper=1";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Question {
    pub(super) target: Target,
    pub(super) call: Call,
}

/// An instance of a plugin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Target {
    pub(super) name: String,
    plugin: Location,
    pub(super) options: Record,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Location {
    /// The path's bytes, which need not be UTF-8.
    File(Vec<u8>),
    /// The whole manifest, so that a helper never stands in with another plugin of that name.
    Builtin(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call {
    Probe {
        flags: u32,
    },
    ParseDevices {
        request: Request,
        visible: u32,
    },
    Stats {
        id: String,
        index: u32,
    },
    /// Sets the device up and, if it manages memory, writes some and reads it back.
    Exercise {
        id: String,
        index: u32,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) result: Result<Reply, Fault>,
    /// The plugin's log lines, each with its level.
    pub(super) log: Vec<(u32, String)>,
}

impl Question {
    pub(super) fn new(backend: &Backend, call: Call) -> Self {
        let plugin = match &backend.source {
            Source::File(path) => Location::File(path.as_os_str().as_bytes().into()),
            Source::Builtin(builtin) => {
                Location::Builtin(String::from_utf8_lossy(&builtin.manifest()).into())
            }
        };
        Self {
            target: Target {
                name: backend.name().into(),
                plugin,
                options: backend.options.clone(),
            },
            call,
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is a text")
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let unknown = |error| {
            FaultKind::Unsupported.because(format!("the helper doesn't know this call: {error}"))
        };
        serde_json::from_slice(bytes).map_err(unknown)
    }
}

impl Target {
    pub(super) fn source(&self) -> Result<Source, Fault> {
        match &self.plugin {
            Location::File(path) => Ok(Source::File(OsStr::from_bytes(path).into())),
            Location::Builtin(manifest) => builtins()
                .find(|(builtin, _)| builtin.manifest() == manifest.as_bytes())
                .map(|(builtin, _)| Source::Builtin(builtin))
                .ok_or_else(|| {
                    FaultKind::UnknownBuiltin.because("the helper has no such built-in")
                }),
        }
    }
}

impl Answer {
    pub(super) fn failure(fault: Fault) -> Self {
        Self { result: Err(fault), log: Vec::new() }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let bytes = serde_json::to_vec(self).expect("every key is a text");
        if bytes.len() > MAX_REPLY_BYTES {
            return Self::failure(
                FaultKind::Failed.because("its reply is over the limit of 16 MiB"),
            )
            .encode();
        }
        bytes
    }

    /// Reads an answer. The plugin shares the helper's process, and may have written it itself.
    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let garbled =
            |why| FaultKind::Failed.because(format!("its process sent a garbled reply: {why}"));
        let answer: Self =
            serde_json::from_slice(bytes).map_err(|error| garbled(error.to_string()))?;
        match &answer.result {
            Ok(reply) if reply.devices.len() > MAX_DEVICES => {
                Err(garbled("too many devices".into()))
            }
            Ok(reply) if !reply.is_printable() => Err(garbled("control characters".into())),
            _ => Ok(answer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wire_format_never_changes() {
        let target =
            r#""target":{"name":"npu","plugin":{"file":[47,120]},"options":{"devices":2}}"#;
        for call in [
            r#"{"probe":{"flags":1}}"#,
            r#"{"parse_devices":{"request":"auto","visible":2}}"#,
            r#"{"parse_devices":{"request":{"indices":[1,0]},"visible":2}}"#,
            r#"{"stats":{"id":"npu-0","index":0}}"#,
            r#"{"exercise":{"id":"npu-0","index":0}}"#,
        ] {
            let question = format!(r#"{{{target},"call":{call}}}"#);
            assert_eq!(
                Question::decode(question.as_bytes()).unwrap().encode(),
                question.as_bytes()
            );
        }
        for answer in [
            r#"{"result":{"Ok":{"head":{"a":1.0},"devices":[{"b":[true]}]}},"log":[[1,"x"]]}"#,
            r#"{"result":{"Err":{"kind":"no_driver","message":"m"}},"log":[]}"#,
        ] {
            assert_eq!(Answer::decode(answer.as_bytes()).unwrap().encode(), answer.as_bytes());
        }
    }

    #[test]
    fn a_later_helpers_fields_and_faults_are_tolerated() {
        let answer = br#"{"result":{"Err":{"kind":"on_fire","message":"m"}},"log":[],"more":1}"#;
        assert_eq!(Answer::decode(answer).unwrap().result.unwrap_err().kind, FaultKind::Failed);
    }
}
