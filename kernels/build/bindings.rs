//! A Rust function for each kernel, with the parameters of its declaration, so that a launch cannot disagree with it.
//!
//! A macro named `X_PARAMETERS` becomes a struct `XParameters`.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::Result;

/// The parameters of each macro.
type Groups = BTreeMap<String, String>;

/// The types that a file is compiled for, unless it is compiled once.
pub fn types_of(source: &str) -> Option<&str> {
    source.lines().next()?.strip_prefix("// types:")
}

/// A module for each of the named `sources`.
pub fn generate(headers: &str, sources: &[(String, String)]) -> Result<String> {
    let shared = groups_in(&plain(headers));
    let mut code = structs(&shared)?;
    for (name, source) in sources {
        let (text, is_typed) = (plain(source), types_of(source).is_some());
        let own = groups_in(&text);
        writeln!(code, "pub(crate) mod {name} {{\nuse super::*;\n{}", structs(&own)?)?;
        let ptx = format!("include_str!(concat!(env!(\"OUT_DIR\"), \"/{name}.ptx\"))");
        writeln!(
            code,
            "static MODULE: Module = Module {{ name: \"candle-minkowski/{name}\", ptx: {ptx}, is_typed: {is_typed} }};"
        )?;
        let groups = shared.clone().into_iter().chain(own).collect();
        for declaration in text.split("KERNEL(").skip(1) {
            let mut parts = declaration.split(['(', ')']);
            let (Some(head), Some(list)) = (parts.next(), parts.nth(1)) else {
                return Err("a kernel is cut off".into());
            };
            let kernel = head.split(',').next().unwrap_or(head);
            let (declared, passed) = (declared(list, "")?, passed(list, "", &groups)?);
            writeln!(code, "pub(crate) unsafe fn {kernel}<'a>(on: Launch, {declared}) -> Result<()> {{")?;
            writeln!(code, "    unsafe {{ on.run(&MODULE, \"{kernel}\", &[{passed}]) }}\n}}")?;
        }
        writeln!(code, "}}")?;
    }
    Ok(code)
}

/// Without comments and continued lines.
fn plain(source: &str) -> String {
    let lines = source.lines().map(|line| line.split("//").next().unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ")
}

fn groups_in(text: &str) -> Groups {
    let macros = text.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
    macros.filter(|(name, _)| name.ends_with("_PARAMETERS")).map(|(name, list)| (name.into(), list.into())).collect()
}

fn structs(groups: &Groups) -> Result<String> {
    let of_group = |(name, list): (&String, &String)| {
        let (name, fields) = (struct_name(name), declared(list, "pub(crate) ")?);
        Ok(format!("#[derive(Clone, Copy)]\npub(crate) struct {name}<'a> {{ {fields} }}\n"))
    };
    groups.iter().map(of_group).collect()
}

fn struct_name(group: &str) -> String {
    group.split('_').map(|word| word[..1].to_owned() + &word[1..].to_lowercase()).collect()
}

/// The C type and the Rust name of each parameter. The type of a group is its macro.
fn parameters(list: &str) -> Vec<(&str, String)> {
    let mut depth = 0;
    let is_separator = |letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        letter == ',' && depth == 0
    };
    let parts = list.split(is_separator).map(str::trim).map(|part| match part.strip_suffix("_PARAMETERS") {
        Some(group) => (part, group.to_lowercase()),
        None => {
            let (kind, name) = part.split_at(part.rfind([' ', '*']).map_or(0, |end| end + 1));
            (kind.trim(), name.to_owned())
        }
    });
    parts.collect()
}

fn declared(list: &str, visibility: &str) -> Result<String> {
    parameters(list).into_iter().map(|(kind, name)| Ok(format!("{visibility}{name}: {}, ", rust_type(kind)?))).collect()
}

/// The `Argument`s of a list whose values are fields of `owner`.
fn passed(list: &str, owner: &str, groups: &Groups) -> Result<String> {
    let each = parameters(list).into_iter().map(|(kind, name)| match groups.get(kind) {
        Some(inner) => passed(inner, &format!("{owner}{name}."), groups),
        None => Ok(argument(kind, &format!("{owner}{name}"))? + ", "),
    });
    each.collect()
}

/// The element type and the length of `Numbers<..>`.
fn array(kind: &str) -> Option<(&str, &str)> {
    let inner = kind.strip_prefix("Numbers<")?.strip_suffix('>')?;
    Some(inner.split_once(',').map_or((inner, "12"), |(element, len)| (element.trim(), len.trim())))
}

fn rust_type(kind: &str) -> Result<String> {
    Ok(match (kind, array(kind)) {
        (_, Some((element, _))) => format!("&'a [{}]", rust_type(element)?),
        ("u64", _) => "usize".into(),
        ("i64" | "f64", _) => kind.into(),
        _ if kind.ends_with('*') => "&'a dyn Buffer".into(),
        _ if kind.ends_with("_PARAMETERS") => format!("{}<'a>", struct_name(kind)),
        _ => return Err(format!("a kernel cannot take a `{kind}`: scalars are u64, i64 or f64").into()),
    })
}

fn argument(kind: &str, value: &str) -> Result<String> {
    if let Some((element, len)) = array(kind) {
        return Ok(format!(
            "Argument::List({len}, {value}.iter().map(|&each| {}).collect())",
            argument(element, "each")?
        ));
    }
    let Some(target) = kind.strip_suffix('*') else {
        return Ok(format!("Argument::Word({value}{})", if kind == "f64" { ".to_bits()" } else { " as u64" }));
    };
    let element = match target.trim_start_matches("const ").trim() {
        "void" => "None".into(),
        "T" => "Some(on.dtype)".into(),
        "Wide" => "Some(wide(on.dtype))".into(),
        // candle has no u64.
        "u64" => "Some(DType::I64)".into(),
        other => format!("Some(DType::{})", other.to_uppercase()),
    };
    Ok(format!(
        "Argument::Pointer {{ buffer: {value}, element: {element}, is_written: {} }}",
        !target.starts_with("const ")
    ))
}
