//! Was that an out-of-memory error? A false alarm is worse than a miss: it makes a caller retry
//! with a smaller batch, and hides the real fault.

mod rules;

use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::{fmt, iter};

use aho_corasick::AhoCorasick;
use serde::Serialize;

/// A longer line is read in pieces that overlap.
const PIECE: u64 = 64 << 10;
/// How far apart the parts of one rule may be, and how much of a line is given as evidence.
const REACH: usize = 400;

/// Which memory ran out. A later class is the stronger finding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OomClass {
    /// It is some other error.
    #[default]
    None,
    /// Such an error is often out of memory, but has other causes too.
    Probable,
    /// The host's memory ran out.
    Host,
    /// A device's memory ran out.
    Device,
}

impl OomClass {
    /// `device`, `host`, `probable` or `none`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Probable => "probable",
            Self::Host => "host",
            Self::Device => "device",
        }
    }
}

impl fmt::Display for OomClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A class, and the first line that shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct OomVerdict {
    class: OomClass,
    evidence: Option<String>,
    line: Option<u64>,
}

impl OomVerdict {
    /// The class.
    pub fn class(&self) -> OomClass {
        self.class
    }

    /// The part of the text that shows it.
    pub fn evidence(&self) -> Option<&str> {
        self.evidence.as_deref()
    }

    /// That part's line, counted from 1.
    pub fn line(&self) -> Option<u64> {
        self.line
    }
}

#[derive(Clone, Debug)]
struct Rule {
    phrase: Cow<'static, str>,
    /// If there are any, one of these must be near the phrase.
    with: &'static [&'static str],
    class: OomClass,
}

/// Knows the out-of-memory errors of drivers, frameworks and allocators.
///
/// ```
/// use accelport_memory::{OomClass, OomClassifier};
///
/// let verdict = OomClassifier::default().classify("RuntimeError: CUDA error: out of memory");
/// assert_eq!(verdict.class(), OomClass::Device);
/// ```
#[derive(Clone, Debug)]
pub struct OomClassifier {
    /// Of those that hold in a line, the earliest decides.
    rules: Vec<Rule>,
    phrases: AhoCorasick,
}

impl Default for OomClassifier {
    fn default() -> Self {
        Self::with_phrases(iter::empty::<(_, &str)>())
    }
}

impl OomClassifier {
    /// A classifier that also knows these phrases, in any letter case.
    pub fn with_phrases(phrases: impl IntoIterator<Item = (OomClass, impl AsRef<str>)>) -> Self {
        let given = phrases.into_iter().filter(|(_, phrase)| !phrase.as_ref().trim().is_empty());
        let given = given.map(|(class, phrase)| Rule {
            phrase: phrase.as_ref().to_owned().into(),
            with: &[],
            class,
        });
        let known = rules::RULES.iter().map(|&(class, phrase, with)| Rule {
            phrase: phrase.into(),
            with,
            class,
        });
        let rules: Vec<_> = given.chain(known).collect();
        let phrases = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(rules.iter().map(|rule| &*rule.phrase));
        Self { phrases: phrases.expect("the phrases are far too few to overflow it"), rules }
    }

    /// Classifies an error's text.
    pub fn classify(&self, text: &str) -> OomVerdict {
        self.classify_stream(text.as_bytes()).unwrap_or_default()
    }

    /// Classifies a whole log, in constant memory. It stops at the first sign of a full device.
    pub fn classify_stream(&self, mut log: impl BufRead) -> io::Result<OomVerdict> {
        let (mut verdict, mut piece, mut line) = (OomVerdict::default(), Vec::new(), 1);
        while verdict.class != OomClass::Device
            && log.by_ref().take(PIECE).read_until(b'\n', &mut piece)? > 0
        {
            // Without its zeros and its mark, a UTF-16 log reads as ASCII.
            if piece.contains(&0) {
                piece.retain(|byte| !matches!(byte, 0 | 0xfe | 0xff));
            }
            if let Some((class, near)) = self.judge(&piece).filter(|found| found.0 > verdict.class)
            {
                let evidence = accelport_text::one_line(
                    &String::from_utf8_lossy(near).replace(char::is_control, " "),
                );
                verdict =
                    OomVerdict { class, evidence: Some(evidence.trim().into()), line: Some(line) };
            }
            let is_whole = piece.ends_with(b"\n");
            line += u64::from(is_whole);
            piece.drain(..piece.len().saturating_sub(if is_whole { 0 } else { 4 * REACH }));
        }
        Ok(verdict)
    }

    fn judge<'a>(&self, line: &'a [u8]) -> Option<(OomClass, &'a [u8])> {
        if !self.phrases.is_match(line) {
            return None;
        }
        let lower = line.to_ascii_lowercase();
        let holding = self.phrases.find_overlapping_iter(line).filter_map(|found| {
            let near = found.start().saturating_sub(REACH)..line.len().min(found.end() + REACH);
            let (rule, text) = (&self.rules[found.pattern()], &lower[near.clone()]);
            let has = |word: &&str| contains(text, word);
            let holds = starts_a_word(line, found.start(), &rule.phrase)
                && (rule.with.is_empty() || rule.with.iter().any(has))
                && !rules::EXCUSES.iter().any(has)
                && !rules::is_mere_mention(
                    &lower[near.start..found.start()],
                    &lower[found.end()..near.end],
                );
            holds.then_some((found.pattern(), rule.class, near))
        });
        holding.min_by_key(|found| found.0).map(|(_, class, near)| (class, &line[near]))
    }
}

/// Whether the match at `at` begins a word. A phrase that starts with `_` may end any word.
fn starts_a_word(text: &[u8], at: usize, phrase: &str) -> bool {
    let before = &text[..at];
    // A colour code ends with a letter, and so does a newline that was written as `\n`.
    let is_coded = matches!(before, [.., b'0'..=b'9' | b'[', b'm'] | [.., b'\\', b'n']);
    is_coded || phrase.starts_with('_') || !before.last().is_some_and(u8::is_ascii_alphabetic)
}

fn contains(text: &[u8], word: &str) -> bool {
    let places = text.windows(word.len()).enumerate();
    places
        .into_iter()
        .any(|(at, window)| window == word.as_bytes() && starts_a_word(text, at, word))
}
