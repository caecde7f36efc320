//! What the workspace's unit tests share.

/// Says that a test, or a part of one, is skipped, and why.
///
/// It writes past the test harness, which would hide what `eprintln!` writes.
#[macro_export]
macro_rules! report_skip {
    ($($reason:tt)+) => {{
        let line = format!("skipped: {}\n", format_args!($($reason)+));
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap()
    }};
}
