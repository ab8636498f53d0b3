//! `stats`.

mod prometheus;
mod sample;
mod view;

use std::io;
use std::path::Path;
use std::{fs, process, thread};

use accelport::Host;

use self::sample::{Sample, Sampler};
use crate::args::{Format, StatsArgs};
use crate::failure::{Failure, Result};
use crate::output;

pub(super) fn run(host: &Host, args: &StatsArgs, json: bool) -> Result {
    let format = match (args.format, json) {
        (Some(Format::Text | Format::Prometheus), true) => {
            return Err(Failure::BadInput("--json contradicts --format".into()));
        }
        (Some(format), _) => format,
        (None, false)
            if !args.watch || (args.output.is_none() && output::can_draw(&io::stdout())) =>
        {
            Format::Text
        }
        (None, _) => Format::Json,
    };
    let mut sampler = Sampler::new(host, args.choice.query());
    let mut screen =
        (args.watch && format == Format::Text && args.output.is_none()).then(view::Screen::default);
    for taken in 1.. {
        let sample = sampler.take()?;
        let shown = match (&mut screen, &args.output) {
            (Some(screen), _) => screen.draw(&sample),
            (_, Some(file)) => replace(file, &(render(&sample, format, args.watch) + "\n")),
            (_, None) if format == Format::Text && sample.devices.is_empty() => Ok(()),
            (_, None) => output::print(render(&sample, format, args.watch)),
        };
        if !args.watch {
            return sample.failure().map_or(shown, |error| Err(Failure::No(error.into())));
        }
        shown?;
        if args.count == Some(taken) {
            break;
        }
        thread::sleep(args.interval);
    }
    Ok(())
}

fn render(sample: &Sample, format: Format, on_one_line: bool) -> String {
    match format {
        Format::Text => view::details(sample),
        Format::Prometheus => prometheus::render(sample),
        Format::Json if on_one_line => serde_json::to_string(sample).expect("every key is a text"),
        Format::Json => serde_json::to_string_pretty(sample).expect("every key is a text"),
    }
}

/// Writes a file so that a reader sees either all of the old one or all of the new.
fn replace(file: &Path, text: &str) -> Result {
    let unwritable = |error: io::Error| Failure::BadInput(format!("{}: {error}", file.display()));
    let target = fs::canonicalize(file).unwrap_or_else(|_| file.into());
    if target.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(unwritable(io::Error::other("it is not a regular file")));
    }
    // The collector reads only names that end with `.prom`.
    let draft = target.with_extension(format!("{}.tmp", process::id()));
    let written = fs::File::create_new(&draft)
        .and_then(|mut new| io::Write::write_all(&mut new, text.as_bytes()));
    written
        .and_then(|()| fs::rename(&draft, &target))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .map_err(unwritable)
}
