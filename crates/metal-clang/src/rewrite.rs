//! C++ for the tokens that are not C++. Every token stays on its line, so positions hold.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use bedplate_base::error::Result;

use crate::attributes::BUILTINS;
use crate::casts::Casts;
use crate::files::Line;
use crate::methods;
use crate::outline::Outline;
use crate::reinterpretations;
use crate::selections::Operands;
use crate::strings;
use crate::swizzles::{self, components};
use crate::tokens::{Span, Tokens};
use crate::words::is_space;

/// More than any real type has. It keeps a search for a type's end short.
const MAX_TYPE_TOKENS: usize = 256;

/// The starts of the names of what has no meaning on our devices, and what to call it.
const UNSUPPORTED: [(&str, &str); 12] = [
    ("texture1d", "textures"),
    ("texture2d", "textures"),
    ("texture3d", "textures"),
    ("texturecube", "textures"),
    ("texture_buffer", "textures"),
    ("depth2d", "textures"),
    ("depthcube", "textures"),
    ("imageblock", "render stages"),
    ("raytracing", "ray tracing"),
    ("intersector", "ray tracing"),
    ("intersection_query", "ray tracing"),
    ("acceleration_structure", "ray tracing"),
];

/// Says so if `text` has a word of a feature that is not supported.
pub fn unsupported_feature(text: &str) -> Option<String> {
    let words = text.split(|each: char| !each.is_alphanumeric() && each != '_');
    words.into_iter().find_map(|word| {
        let (_, feature) = UNSUPPORTED
            .iter()
            .find(|(start, _)| word.starts_with(start))?;
        Some(format!(
            "`{word}` is for {feature}, which bedplate does not support"
        ))
    })
}

/// What each token becomes, where that is not itself.
pub struct Rewrite {
    spellings: BTreeMap<usize, Cow<'static, str>>,
    /// The end of each run of tokens that is left out, by its start.
    gaps: BTreeMap<usize, usize>,
    /// The words after a dot that could pick a vector's components.
    swizzles: BTreeSet<String>,
}

impl Rewrite {
    pub fn new(tokens: &Tokens, outline: &Outline) -> Result<Self> {
        let mut rewrite = Self {
            spellings: BTreeMap::new(),
            gaps: BTreeMap::new(),
            swizzles: BTreeSet::new(),
        };
        let (mut open, mut classes) = (Vec::new(), BTreeSet::new());
        let (casts, operands) = (Casts::of(tokens), Operands::of(tokens));
        let fields = swizzles::other_uses(tokens);
        for index in 0..tokens.len() {
            let word = tokens.at(index);
            match word {
                "(" | "[" | "{" => open.push(index),
                ")" | "]" | "}" => drop(open.pop()),
                _ => {}
            }
            let is_parameter = open.last().is_some_and(|&at| tokens.at(at) == "(");
            if is_parameter
                && is_space(word)
                && let Some(bound) = array_bound(tokens, index)
            {
                // It is a pointer in any case, and clang takes an address space only for that.
                rewrite
                    .spellings
                    .insert(bound - 1, format!("(*{})", tokens.before(bound)).into());
                rewrite.gaps.insert(bound, tokens.after(bound));
            }
            if let Some(around) = strings::as_pointer(tokens, index, &open) {
                rewrite.wrap(tokens, around, "(__constant char*)");
            }
            let spelling = match word {
                "[" if tokens.opens_attributes(index) => {
                    let list = index..tokens.after(index);
                    let enclosing = open.iter().nth_back(1);
                    if enclosing.is_none_or(|&at| tokens.opens_namespace(at)) {
                        refuse_inputs(tokens, list.clone())?;
                    }
                    if !tokens
                        .attributes(list.clone())
                        .all(|each| tokens.is_cpp_attribute(&each))
                    {
                        rewrite.gaps.insert(list.start, list.end);
                    }
                    continue;
                }
                _ if is_space(word) && methods::qualifies_method(tokens, index) => {
                    classes.extend(open.last());
                    "".into()
                }
                "(" => {
                    if let Some(name) = casts.before_operand(tokens, index) {
                        let step = format!(")(::metal::__step_to<{name}>)");
                        rewrite.spellings.insert(index + 2, step.into());
                    } else if let Some(name) = casts.around_operand(tokens, index) {
                        let step = format!("static_cast< ::metal::__step_to<{name}>>");
                        let step = match tokens.before(index) {
                            ">" => step,
                            _ => format!("(::metal::__step_to<{name}>)"),
                        };
                        rewrite.wrap(tokens, (index, tokens.partner(index)), &step);
                    } else if let Some(operators) = reinterpretations::before_bracket(tokens, index)
                    {
                        rewrite
                            .spellings
                            .insert(index, format!("{operators}(").into());
                    }
                    continue;
                }
                "reinterpret_cast" => match reinterpretations::before_keyword(tokens, index) {
                    Some((operators, end)) => {
                        rewrite.spellings.insert(end, "))".into());
                        format!("({operators}{word}").into()
                    }
                    None => continue,
                },
                // All of memory is coherent here.
                "coherent"
                    if is_space(tokens.before(index))
                        || (1..3).any(|ahead| is_space(tokens.at(index + ahead))) =>
                {
                    let has_scope = tokens.at(index + 1) == "(";
                    let end = tokens.after(index + usize::from(has_scope));
                    rewrite.gaps.insert(index, end);
                    continue;
                }
                "?" => {
                    for operand in operands.in_memory(tokens, index) {
                        rewrite.wrap(tokens, operand, "::metal::__generic");
                    }
                    continue;
                }
                "kernel" | "thread" => "".into(),
                "device" => "__device".into(),
                "constant" => "__constant".into(),
                "threadgroup"
                    if open.last().is_some_and(|&at| tokens.at(at) == "{")
                        && declares_variable(tokens, index) =>
                {
                    "static __attribute__((loader_uninitialized)) __threadgroup".into()
                }
                "threadgroup" => "__threadgroup".into(),
                "double" => "__double".into(),
                "is_function_constant_defined" if tokens.at(index + 3) == ")" => {
                    rewrite.spellings.insert(
                        index + 2,
                        format!("__is_defined_{}", tokens.at(index + 2)).into(),
                    );
                    "".into()
                }
                _ if tokens.is_member(index) && components(word).is_some() => {
                    let joined = swizzles::joined(tokens, index).filter(|_| !fields.contains(word));
                    let Some(joined) = joined else {
                        rewrite.swizzles.insert(word.to_owned());
                        continue;
                    };
                    rewrite.gaps.insert(index + 1, index + 3);
                    rewrite.swizzles.insert(joined.clone());
                    joined.into()
                }
                _ => match float_literal(word) {
                    Some(literal) => literal.into(),
                    None => continue,
                },
            };
            rewrite.spellings.insert(index, spelling);
        }

        for class in classes {
            let is_qualifier =
                |index| is_space(tokens.at(index)) && methods::qualifies_method(tokens, index);
            for repeat in methods::repeats(tokens, tokens.inside(class), is_qualifier)? {
                rewrite.gaps.insert(repeat.start, repeat.end);
            }
        }
        for (ordinal, constant) in outline.constants.iter().enumerate() {
            let (name, index) = (
                tokens.at(constant.name),
                rewrite.text(tokens, constant.index.clone()),
            );
            let given = format!("__bedplate::find({ordinal}, {index})");
            let definition = format!(
                "= __bedplate::function_constant<decltype({name})>({given}); \
                 constexpr bool __is_defined_{name} = {given}.count != 0; \
                 static_assert(__bedplate::suits<decltype({name})>({given}), \
                 \"the value given for `{name}` does not suit its type\"); \
                 static_assert(!__bedplate::is_repeated({ordinal}, {index}), \
                 \"`{name}` was given more than one value\");"
            );
            rewrite
                .spellings
                .insert(constant.semicolon, definition.into());
        }
        for function in &outline.functions {
            // In the body, since it may depend on the template's parameters.
            let limit = tokens.attribute(
                function.declaration.clone(),
                "max_total_threads_per_threadgroup",
            );
            if let (Some(body), Some(limit)) = (function.body, limit) {
                let limit = rewrite.text(tokens, limit.arguments);
                rewrite.spellings.insert(
                    body,
                    format!("{{ __bedplate::limit_threads({limit});").into(),
                );
            }
        }
        Ok(rewrite)
    }

    /// Makes what lies between two tokens the argument of a call.
    fn wrap(&mut self, tokens: &Tokens, (before, after): (usize, usize), function: &str) {
        let mut spelling = |index| {
            self.spellings
                .remove(&index)
                .unwrap_or_else(|| tokens.at(index).to_owned().into())
        };
        let (opening, closing) = (
            format!("{} {function}(", spelling(before)),
            format!("){}", spelling(after)),
        );
        self.spellings
            .extend([(before, opening.into()), (after, closing.into())]);
    }

    /// The C++ of `span`, on one line.
    pub fn text(&self, tokens: &Tokens, span: Span) -> String {
        let mut text = String::new();
        self.pieces(tokens, span, |_, piece| text.push_str(piece));
        text
    }

    /// Appends the C++ of `span`, with line markers that name each file by its number.
    pub fn write(&self, tokens: &Tokens, span: Span, out: &mut String) {
        let mut current = None::<Line>;
        self.pieces(tokens, span, |index, piece| {
            let line = tokens.line(index);
            match current.replace(line) {
                Some(last) if last == line => {}
                Some(last)
                    if last.file == line.file
                        && line.number.checked_sub(1) == Some(last.number) =>
                {
                    out.push('\n')
                }
                _ => write_marker(line, out),
            }
            out.push_str(piece);
            // A pragma's text ends its line.
            if piece.ends_with('\n') {
                current = None;
            }
        });
    }

    fn pieces(&self, tokens: &Tokens, span: Span, mut emit: impl FnMut(usize, &str)) {
        let (mut index, mut was_changed) = (span.start, true);
        while index < span.end {
            if let Some(&end) = self.gaps.get(&index) {
                (index, was_changed) = (end, true);
                continue;
            }
            let spelling = self.spellings.get(&index);
            if was_changed || spelling.is_some() || !tokens.is_joined(index) {
                emit(index, " ");
            }
            emit(
                index,
                spelling.map_or(tokens.at(index), |spelling| spelling),
            );
            (index, was_changed) = (index + 1, spelling.is_some());
        }
    }

    /// What `library/vectors.hpp` expands to declare the source's swizzles, and `others`.
    pub fn swizzles(&self, others: &[&str]) -> String {
        let declare = |name: &str| {
            let numbers: String = components(name)?
                .iter()
                .map(|number| format!(", {number}"))
                .collect();
            Some(format!("__SWIZZLE({name}, {}{numbers}) ", name.len()))
        };
        let own = self.swizzles.iter().map(String::as_str);
        let names: BTreeSet<_> = own.chain(others.iter().copied()).collect();
        names.into_iter().filter_map(declare).collect()
    }
}

pub fn write_marker(line: Line, out: &mut String) {
    let _ = writeln!(out, "\n# {} \"{}\"", line.number, line.file);
}

/// Metal lets these stand on variables at program scope. Dropped, they would leave one unset.
fn refuse_inputs(tokens: &Tokens, list: Span) -> Result<()> {
    let is_input = |name: &str| {
        matches!(name, "buffer" | "threadgroup") || BUILTINS.iter().any(|each| each.0 == name)
    };
    let mut names = tokens.attributes(list).map(|each| each.name);
    match names.find(|&name| is_input(tokens.at(name))) {
        Some(name) => tokens.refuse(
            name,
            format!(
                "`{}` at program scope is not supported; make it a kernel's parameter",
                tokens.at(name)
            ),
        ),
        None => Ok(()),
    }
}

/// Whether the `threadgroup` at `index` is a variable's own, and not that of what it points to.
pub fn declares_variable(tokens: &Tokens, index: usize) -> bool {
    let previous = (0..index).rev().take(MAX_TYPE_TOKENS);
    let mut previous = previous.skip_while(|&at| tokens.is_word(at) && tokens.at(at) != "typedef");
    let starts_statement = previous
        .next()
        .is_some_and(|at| matches!(tokens.at(at), ";" | "{" | "}" | ")" | "]" | ":"));
    starts_statement
        && after_name(tokens, index)
            .is_some_and(|at| matches!(tokens.at(at), "[" | ";" | "," | "="))
}

/// The first bracket after the name, if the address space at `index` is that of a named array.
fn array_bound(tokens: &Tokens, index: usize) -> Option<usize> {
    let end = after_name(tokens, index)?;
    let words = tokens
        .outside_angles(index + 1..end)
        .filter(|&at| !matches!(tokens.at(at), "const" | "volatile"));
    (tokens.at(end) == "[" && !tokens.opens_attributes(end) && words.count() > 1).then_some(end)
}

/// The first token from `index` that is not part of a type or a name.
fn after_name(tokens: &Tokens, index: usize) -> Option<usize> {
    let takes_brackets = |word| matches!(word, "__attribute__" | "alignas" | "decltype");
    let mut following = tokens.outside_angles(index..tokens.len().min(index + MAX_TYPE_TOKENS));
    following.find(|&at| {
        !(tokens.is_word(at) || tokens.at(at) == ":" || takes_brackets(tokens.before(at)))
    })
}

/// In Metal a literal with no suffix is a float, and `h` and `bf` are suffixes.
fn float_literal(word: &str) -> Option<String> {
    if !word.starts_with(|first: char| first.is_ascii_digit() || first == '.') || word == "." {
        return None;
    }
    let lower = word.to_ascii_lowercase();
    let is_hexadecimal = lower.starts_with("0x");
    let is_float = lower.contains(['.', if is_hexadecimal { 'p' } else { 'e' }]);
    if is_hexadecimal && !is_float {
        return None;
    }
    let point = if is_float { "" } else { "." };
    if let Some(digits) = lower.strip_suffix("bf") {
        Some(format!("((bfloat){digits}{point}f)"))
    } else if let Some(digits) = lower.strip_suffix('h') {
        Some(format!("{digits}{point}f16"))
    } else {
        (is_float && !lower.ends_with(char::is_alphabetic)).then(|| lower + "f")
    }
}
