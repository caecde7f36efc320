//! The rules that depend on types, and that C++ lacks. They are checked in clang's syntax tree,
//! which has each instance of a template.

use bedplate_metal_language::Rule;

use super::fault::Fault;
use super::tree::{Node, Tree};

pub fn faults(tree: &Tree<'_>) -> Vec<Fault> {
    let rules = [
        (
            Rule::BfloatConversion,
            bfloat_conversion as fn(Node<'_>) -> _,
        ),
        (Rule::AddressSpaceConversion, space_conversion),
        (Rule::ComponentAddress, component_address),
        (Rule::VariableAddressSpace, misplaced_variable),
        (Rule::Compile, long_list),
    ];
    let broken = |node: Node<'_>| {
        rules.map(|(rule, check)| check(node).map(|message| Fault::new(node.line(), rule, message)))
    };
    tree.nodes().flat_map(broken).flatten().collect()
}

fn bfloat_conversion(cast: Node<'_>) -> Option<String> {
    if cast.kind() != "ImplicitCastExpr"
        || !cast.has("<FloatingCast>")
        || cast.has("part_of_explicit_cast")
    {
        return None;
    }
    let name = |node: Node<'_>| match node.ty().rsplit(' ').next() {
        Some("__bf16") => "bfloat",
        Some("_Float16") => "half",
        _ => "float",
    };
    let (from, to, user) = (name(cast.child(0)?), name(cast), cast.parent());
    // Whether a Mac refuses these is not known.
    let is_direct = user.has("callinit")
        || user.kind() == "CXXCtorInitializer"
        || (user.kind().starts_with("CXX") && user.ty().contains("metal::"))
        || user.parent().parent().kind() == "CXXStdInitializerListExpr";
    (!is_direct && (to == "bfloat" || (from, to) == ("bfloat", "half")))
        .then(|| format!("`{from}` does not convert to `{to}` without a cast"))
}

/// clang takes `thread` for a space that holds all the others, and `constant` for a part of `device`.
fn space_conversion(cast: Node<'_>) -> Option<String> {
    if !cast.kind().ends_with("CastExpr") || !cast.has("<AddressSpaceConversion>") {
        return None;
    }
    let is_reference = cast.has("lvalue") || cast.has("xvalue");
    let operand = cast.child(0)?;
    let [from, to] = [operand, cast].map(|node| space(node.ty(), usize::from(!is_reference)));
    let is_written = cast.kind() != "ImplicitCastExpr" || cast.has("part_of_explicit_cast");
    // Otherwise it makes the object of a method, or the operand of a vector's operator or of a copy.
    let is_the_users = match user_of(cast).kind() {
        "MemberExpr" => false,
        "VarDecl" | "ReturnStmt" | "CallExpr" | "CXXMemberCallExpr" => true,
        _ => !is_reference,
    };
    let what = if is_reference { "reference" } else { "pointer" };
    (from != to && (is_written || is_the_users) && (from != "thread" || is_in_variable(operand)))
        .then(|| format!("a {what} to `{from}` memory does not convert to one to `{to}` memory"))
}

/// The address space that a type has, or reaches through `pointers` pointers.
fn space(ty: &str, pointers: usize) -> &'static str {
    // In a template, a bound may be any expression.
    let ty = outside(&outside(ty, ['[', ']']), ['<', '>']);
    let mut words = ty.rsplit('*').nth(pointers).unwrap_or_default().split(' ');
    let named = words.find_map(|word| match word {
        "__global" => Some("device"),
        "__global_host" => Some("constant"),
        "__local" => Some("threadgroup"),
        _ => None,
    });
    named.unwrap_or("thread")
}

fn outside(text: &str, [opening, closing]: [char; 2]) -> String {
    let mut depth = 0;
    let is_outside = |&each: &char| {
        depth += i32::from(each == opening) - i32::from(each == closing);
        depth == 0 && each != closing
    };
    text.chars().filter(is_outside).collect()
}

/// What uses an expression, beyond any brackets and implicit casts.
fn user_of(node: Node<'_>) -> Node<'_> {
    let mut user = node.parent();
    while matches!(
        user.kind(),
        "ParenExpr" | "ImplicitCastExpr" | "ExprWithCleanups"
    ) {
        user = user.parent();
    }
    user
}

/// Whether an address comes from a variable. One from `this` or from a call has lost its space.
fn is_in_variable(address: Node<'_>) -> bool {
    let path = std::iter::successors(Some(address), |node| node.child(0));
    let mut path = path.take_while(|node| !node.kind().ends_with("CallExpr"));
    path.any(|node| node.kind() == "DeclRefExpr")
}

fn component_address(node: Node<'_>) -> Option<String> {
    let is_of = |place, class| {
        node.child(place)
            .is_some_and(|object| object.ty().contains(class))
    };
    let is_component = match node.kind() {
        "MemberExpr" => is_of(0, "metal::__components<"),
        "CXXOperatorCallExpr" => node.has("'[]'") && is_of(1, "metal::__vector<"),
        _ => false,
    };
    if !is_component {
        return None;
    }
    let mut user = node.parent();
    while user.kind() == "ParenExpr" {
        user = user.parent();
    }
    // A component that is read, or that is bound to a const reference, is under a cast.
    let is_bound = match user.kind() {
        "UnaryOperator" if user.has("'&'") => {
            return Some("a vector's component has no address".to_owned());
        }
        "VarDecl" => user.ty().ends_with('&') && !user.ty().contains("const "),
        "CXXMemberCallExpr" => true,
        "CallExpr" => user.child(0).is_some_and(|function| {
            function.has("<FunctionToPointerDecay>")
                && function
                    .child(0)
                    .is_some_and(|name| !name.has("'__generic'"))
        }),
        _ => false,
    };
    (is_bound && !node.ty().starts_with("const "))
        .then(|| "only a const reference binds to a vector's component".to_owned())
}

fn misplaced_variable(node: Node<'_>) -> Option<String> {
    if node.kind() != "VarDecl" || node.name().starts_with("__is_defined_") {
        return None;
    }
    let (name, space) = (node.name(), space(node.ty(), 0));
    match node.parent().kind() {
        "TranslationUnitDecl" | "NamespaceDecl" | "LinkageSpecDecl" if space != "constant" => Some(
            format!("`{name}` is at program scope, so it must be in the `constant` address space"),
        ),
        "DeclStmt" if node.has("static") && space == "thread" => Some(format!(
            "`{name}` is in a function, so it cannot be `static`"
        )),
        _ => None,
    }
}

/// The library's constructor cannot count a list's items.
fn long_list(list: Node<'_>) -> Option<String> {
    if list.kind() != "CXXStdInitializerListExpr" {
        return None;
    }
    let last_number = |ty: &str| {
        let digits = ty.trim_end_matches([']', '>']).rsplit(['[', ' ']).next();
        digits?.parse::<u32>().ok()
    };
    let (items, size) = (
        last_number(list.child(0)?.ty())?,
        last_number(list.parent().ty())?,
    );
    (items > size).then(|| format!("the list has {items} items for a vector of {size}"))
}
