//! The parts of `prelude/` that a kernel needs. Parsing all of it would take a quarter of a small
//! kernel's build.
//!
//! A line `// [only for: NAME...]` starts a part that is left out unless the kernel, or a later
//! part, has one of those names. The part ends at the next such line, or at `// [always]`.

const FILES: [&str; 7] = [
    include_str!("../prelude/lanes.hpp"),
    include_str!("../prelude/integers.hpp"),
    include_str!("../prelude/floats.hpp"),
    include_str!("../prelude/memory.hpp"),
    include_str!("../prelude/matrices.hpp"),
    include_str!("../prelude/atomics.hpp"),
    include_str!("../prelude/launch.hpp"),
];

struct Part {
    /// `None` if every kernel needs it.
    only_for: Option<&'static str>,
    code: &'static str,
}

/// The text that must come before `kernel`.
pub fn for_kernel(kernel: &str) -> String {
    let mut prelude = String::new();
    for Part { only_for, code } in parts().rev() {
        let is_used = |name| has_name(kernel, name) || has_name(&prelude, name);
        if only_for.is_none_or(|names| names.split(' ').any(is_used)) {
            // Without comments, whose words could pass for names.
            let lines = code.split_inclusive('\n');
            let lines = lines.filter(|line| !line.trim_start().starts_with("//"));
            prelude.insert_str(0, &lines.collect::<String>());
        }
    }
    prelude
}

fn parts() -> impl DoubleEndedIterator<Item = Part> {
    FILES.into_iter().flat_map(|file| {
        let parts = file.split("// [").enumerate().map(|(index, text)| {
            let heading = text.split_once("]\n").filter(|_| index > 0);
            let (heading, code) = heading.unwrap_or(("always", text));
            let only_for = heading.strip_prefix("only for: ");
            Part { only_for, code }
        });
        parts.collect::<Vec<_>>()
    })
}

fn has_name(text: &str, name: &str) -> bool {
    text.match_indices(name).any(|(start, _)| {
        !text[..start].ends_with(is_in_name) && !text[start + name.len()..].starts_with(is_in_name)
    })
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn a_part_comes_with_the_parts_that_it_uses_and_no_others() {
        let all = ["ln_2", "scaled_exp", "logarithm", "to_columns", "Atomic"];
        let found = |kernel| all.map(|name| has_name(&for_kernel(kernel), name));
        assert_eq!(found("next_exp(exp_2)"), [false; 5]);
        assert_eq!(found("exp2(x)"), [true, true, false, false, false]);
        assert_eq!(found("matrix_copy(x)"), [false, false, false, true, false]);
    }

    /// Kernels that test many operators at once would hide a name that a heading lacks.
    #[test]
    fn each_function_that_the_generator_names_brings_its_own_part() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/codegen");
        let (whole, mut checked) = (FILES.concat(), 0);
        let passes = ["lower", "graph", "emit"].map(|each| fs::read_dir(folder.join(each)));
        for path in passes.into_iter().flat_map(Result::unwrap) {
            let text = fs::read_to_string(path.unwrap().path()).unwrap();
            let code = text.split("#[cfg(test)]").next().unwrap();
            let literals = code.split('"').skip(1).step_by(2);
            let starts = literals.filter_map(|each| each.split(['<', '(', '{']).next());
            for name in starts.filter(|name| !name.is_empty() && name.chars().all(is_in_name)) {
                let forms = [" {}(", "F({})", "({}, ", "struct {} "];
                let mut forms = forms.iter().map(|form| form.replace("{}", name));
                if name.len() > 2 && forms.any(|form| whole.contains(&form)) {
                    assert!(has_name(&for_kernel(name), name), "{name} is in no heading");
                    checked += 1;
                }
            }
        }
        assert!(checked > 60, "{checked}");
    }
}
