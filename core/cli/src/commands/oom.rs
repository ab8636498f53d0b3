//! `oom`.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use accelport::Host;
use accelport::memory::OomClass;

use crate::failure::{Failure, Result};
use crate::output::{self, DIM};

pub(super) fn run(host: &Host, file: Option<&Path>, json: bool) -> Result {
    let classifier = host.oom_classifier()?;
    let (name, verdict) = match file.filter(|&path| path != "-") {
        Some(path) => (
            path,
            File::open(path).and_then(|file| classifier.classify_stream(BufReader::new(file))),
        ),
        None => (Path::new("standard input"), classifier.classify_stream(io::stdin().lock())),
    };
    let verdict =
        verdict.map_err(|error| Failure::BadInput(format!("{}: {error}", name.display())))?;
    let printed = match (json, verdict.line().zip(verdict.evidence())) {
        (true, _) => output::print_json(&verdict),
        (_, None) => output::print(verdict.class().as_str()),
        (_, Some((line, text))) => output::print(format!(
            "{}\n{}",
            verdict.class(),
            output::paint(DIM, &format!("line {line}: {text}"))
        )),
    };
    if verdict.class() == OomClass::None { Err(Failure::Shown) } else { printed }
}
