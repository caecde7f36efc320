//! clang's errors about the rewritten source, in terms of the user's.

use bedplate_base::error::{Error, error};

use crate::files::{Files, Line};
use crate::rewrite::unsupported_feature;

/// How clang spells what Metal has another word for, longest first.
const SPELLINGS: [(&str, &str); 7] = [
    ("const __global_host", "constant"),
    ("__global_host", "constant"),
    ("__global", "device"),
    ("__local", "threadgroup"),
    ("_Float16", "half"),
    ("__bf16", "bfloat"),
    ("metal::", ""),
];

/// One of clang's messages.
pub struct Diagnostic {
    pub line: Line,
    /// Or else it is a warning.
    pub is_error: bool,
    pub message: String,
}

/// The messages in what clang printed that a line of the user's is the cause of.
pub fn all(printed: &str) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    // An error inside the library waits for the note that says which line of the user's led to it.
    let mut pending = None;
    for row in printed.lines() {
        let mut fields = row.splitn(4, ':').map(str::trim);
        let [Some(file), Some(number), Some(kind), Some(message)] = [(); 4].map(|()| fields.next())
        else {
            continue;
        };
        if kind.ends_with("error") {
            pending = Some(message);
        }
        let (Ok(file), Ok(number)) = (file.parse(), number.parse()) else {
            continue;
        };
        let is_error = kind != "warning";
        if let Some(message) = if is_error {
            pending.take()
        } else {
            Some(message)
        } {
            found.push(Diagnostic {
                line: Line { file, number },
                is_error,
                message: reworded(message),
            });
        }
    }
    found
}

/// All the errors in what clang printed, or `None` if there is none at a line of the user's.
pub fn errors(printed: &str, files: &Files) -> Option<Error> {
    let mut messages = Vec::new();
    for each in all(printed).into_iter().filter(|each| each.is_error) {
        let message = files.refuse(each.line, each.message).message().to_owned();
        if !messages.contains(&message) {
            messages.push(message);
        }
    }
    (!messages.is_empty()).then(|| error!(Compile, "{}", messages.join("\n")))
}

fn reworded(message: &str) -> String {
    if message.contains("'__double'") {
        return "Metal has no `double`".to_owned();
    }
    if let Some(refusal) = unsupported_feature(message) {
        return refusal;
    }
    // The requirement is in the library's private terms, and the text after it is for the user.
    let message = match message.strip_prefix("static assertion failed due to requirement '") {
        Some(rest) if rest.contains("__") || rest.contains("Kind") => {
            rest.split_once("': ").map_or(message, |(_, text)| text)
        }
        _ => message,
    };
    SPELLINGS
        .iter()
        .fold(message.to_owned(), |text, (from, to)| {
            text.replace(from, to)
        })
}
