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
    /// The lines that instantiated the template that it is in, innermost first.
    pub instantiations: Vec<Line>,
}

/// The messages in what clang printed that a line of the user's is the cause of.
pub fn all(printed: &str) -> Vec<Diagnostic> {
    let mut found = Vec::<Diagnostic>::new();
    // An error inside the library waits for the note that says which line of the user's led to it.
    let mut pending = None;
    // Whether the notes that come now are about the last of `found`.
    let mut takes_notes = false;
    for row in printed.lines() {
        let mut fields = row.splitn(4, ':').map(str::trim);
        let [Some(file), Some(number), Some(kind), Some(message)] = [(); 4].map(|()| fields.next())
        else {
            continue;
        };
        takes_notes &= kind == "note";
        if kind.ends_with("error") {
            pending = Some(message);
        }
        let (Ok(file), Ok(number)) = (file.parse(), number.parse()) else {
            continue;
        };
        let (line, is_error) = (Line { file, number }, kind != "warning");
        let own = if is_error {
            pending.take()
        } else {
            Some(message)
        };
        if let Some(own) = own {
            takes_notes = true;
            found.push(Diagnostic {
                line,
                is_error,
                message: reworded(own),
                instantiations: Vec::new(),
            });
        } else if let Some(last) = found.last_mut()
            && takes_notes
            && message.starts_with("in instantiation of")
            && line != last.line
            && !last.instantiations.contains(&line)
        {
            last.instantiations.push(line);
        }
    }
    found
}

/// All the errors in what clang printed, or `None` if there is none at a line of the user's.
///
/// An error in a template is followed by the lines of its first instantiation, but for `omitted`.
pub fn errors(printed: &str, files: &Files, omitted: &[Line]) -> Option<Error> {
    let (mut seen, mut rows) = (Vec::new(), Vec::new());
    for each in all(printed).into_iter().filter(|each| each.is_error) {
        let message = files.refuse(each.line, each.message).message().to_owned();
        if seen.contains(&message) {
            continue;
        }
        seen.push(message.clone());
        rows.push(message);
        for line in each
            .instantiations
            .iter()
            .filter(|line| !omitted.contains(line))
        {
            let line = files.source_line(*line);
            rows.push(format!(
                "  instantiated at {}: {}",
                line.location(),
                line.text
            ));
        }
    }
    (!rows.is_empty()).then(|| error!(Compile, "{}", rows.join("\n")))
}

fn reworded(message: &str) -> String {
    if message.contains("'__double'") {
        return "Metal has no `double`".to_owned();
    }
    if message.contains("'loader_uninitialized' attribute cannot have an initializer") {
        return "a threadgroup variable cannot have an initialiser; let one thread set it, and then \
                wait at a barrier"
            .to_owned();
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
