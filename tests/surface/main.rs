//! What has been released stays. Each `.txt` here lists one public surface, a promise a line.
//!
//! A line that is gone or changed fails its test. So does a new one, until `make surface` adds it;
//! that never takes a line out.

#[path = "../frozen/sdk.rs"]
mod frozen_sdk;
mod program;

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs};

use accelport_tests::{Sandbox, cargo, repository, run, scratch};

fn hold(name: &str, today: impl IntoIterator<Item = impl Into<String>>) {
    let path = repository(&format!("tests/surface/{name}.txt"));
    let today: BTreeSet<String> = today.into_iter().map(Into::into).collect();
    let promised: BTreeSet<_> =
        fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    let broken: Vec<_> = promised.difference(&today).collect();
    assert!(broken.is_empty(), "{name} has lost or changed what was released: {broken:#?}");
    let new: Vec<_> = today.difference(&promised).collect();
    if env::var_os("UPDATE_SURFACE").is_some() {
        return fs::write(path, Vec::from_iter(today).join("\n") + "\n").unwrap();
    }
    assert!(new.is_empty(), "to promise these for good, run `make surface`: {new:#?}");
}

#[test]
fn the_rust_crates_keep_their_items() {
    // rustdoc's JSON is unstable. Unlocking it for rustdoc alone keeps what cargo has built fresh.
    let sandbox = Sandbox::with(&[]);
    let rustdoc = sandbox.write("rustdoc", "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc \"$@\"\n");
    fs::set_permissions(&rustdoc, fs::Permissions::from_mode(0o755)).unwrap();
    let mut doc = cargo();
    doc.current_dir(repository("")).args(["doc", "--workspace", "--no-deps", "--locked"]);
    run(doc.env("RUSTDOC", rustdoc).env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json"))
        .success();

    let crates =
        ["", "_abi", "_conformance", "_cpu", "_cuda", "_memory", "_mock", "_opencl", "_sdk"];
    let items = crates.into_iter().flat_map(|name| {
        let api =
            public_api::Builder::from_rustdoc_json(scratch(&format!("doc/accelport{name}.json")));
        let api = api.omit_blanket_impls(true).build().unwrap();
        api.into_items().map(|item| item.to_string())
    });
    hold("rust", items.filter_map(as_promised));
}

/// An item with its types' short names, since a private module may move. `None` if a trait's own
/// line says it all, or if it is no promise.
fn as_promised(item: String) -> Option<String> {
    let is_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | ':');
    let shorten = |piece: &str| match piece.split_once("::") {
        Some(("core" | "alloc" | "std" | "serde_core", rest)) => {
            rest.rsplit("::").next().unwrap().into()
        }
        Some((owner, rest)) if !rest.starts_with("key::") && owner != "accelport_mock" => {
            match rest.split_once("::") {
                Some((module, name))
                    if module.starts_with(char::is_lowercase) && module != "memory" =>
                {
                    format!("{owner}::{name}")
                }
                _ => piece.to_owned(),
            }
        }
        _ => piece.to_owned(),
    };
    let item: String = item.split_inclusive(|c| !is_name(c)).map(shorten).collect();
    let of_traits = [
        "::clone(",
        "::eq(",
        "::fmt(",
        "::hash<",
        "::serialize<",
        "::deserialize<",
        "::drop(",
        "::from(",
    ];
    let incidental = [
        "Freeze",
        "Unpin",
        "UnwindSafe",
        "StructuralPartialEq",
        "Drop for",
        "abi_stable::",
        "IsNonZeroType",
        "StaticEquivalent",
        "::LAYOUT",
        " !",
    ];
    (!of_traits.iter().chain(&incidental).any(|word| item.contains(word))).then_some(item)
}

#[test]
fn a_backend_with_only_the_first_releases_required_items_still_conforms() {
    accelport_conformance::Kit::for_builtin(&frozen_sdk::PLUGIN).run().assert_passed();
}

#[test]
fn the_c_headers_keep_their_declarations() {
    let declarations = ["core/capi/accelport.h", "sdk/c/accelport_plugin.h"].map(|header| {
        // This takes the comments out, and joins nothing.
        let mut cc = Command::new("cc");
        let text =
            run(cc.args(["-E", "-P", "-dD", "-w", "-fpreprocessed"]).arg(repository(header)))
                .success()
                .stdout;
        let (mut found, mut current, mut depth) = (Vec::new(), Vec::new(), 0);
        let is_guard = |line: &&str| {
            line.starts_with("extern") || (line.starts_with('#') && !line.starts_with("#define"))
        };
        for line in text.lines().filter(|line| !is_guard(line)) {
            if depth == 0 && line.starts_with('}') {
                continue;
            }
            current.extend(line.split_whitespace());
            depth = depth + line.matches('{').count() - line.matches('}').count();
            let is_macro = current.first() == Some(&"#define");
            if depth == 0
                && if is_macro { !line.ends_with('\\') } else { line.ends_with([';', '}']) }
            {
                let whole = std::mem::take(&mut current).join(" ");
                // The body of a helper or a macro may change.
                let body = [" {", " \\"].into_iter().filter_map(|start| whole.find(start)).min();
                found.push(
                    whole[..body.filter(|_| !whole.starts_with("typedef")).unwrap_or(whole.len())]
                        .to_owned(),
                );
            }
        }
        found
    });
    hold("c", declarations.concat());
}

#[test]
fn the_python_package_keeps_its_names_and_signatures() {
    let mut python = Command::new("python3");
    python
        .arg(repository("tests/surface/list_python.py"))
        .arg(repository("core/python/package/accelport"));
    hold("python", run(&mut python).success().stdout.lines());
}
