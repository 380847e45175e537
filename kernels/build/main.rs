//! With the `cuda` feature, compiles each `src/cuda/*.cu` to PTX, and writes a Rust function for each kernel.
//!
//! A file whose first line is `// types: f32 f64 ...` is compiled once per type: inside it `T` is that type, `Wide` the
//! type to compute in, and `KERNEL(name)` declares `name_f32`, and so on.
//! `BOUNDED_KERNEL(name, threads, blocks)` also limits its registers, so that so many blocks fit on a multiprocessor.

mod bindings;

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// `cp.async` and the `bf16` and TF32 `mma` start here. The driver compiles the PTX for any later GPU.
const ARCHITECTURE: &str = "compute_80";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return Ok(());
    }
    println!("cargo::rerun-if-changed=src/cuda");
    println!("cargo::rerun-if-env-changed=NVCC");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut files = fs::read_dir("src/cuda")?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.sort();
    let with_extension =
        |wanted: &'static str| files.iter().filter(move |file| file.extension() == Some(wanted.as_ref()));
    let headers = with_extension("cuh").map(fs::read_to_string).collect::<std::io::Result<String>>()?;
    let source =
        |path: &PathBuf| Ok((path.file_stem().ok_or("no file name")?.display().to_string(), fs::read_to_string(path)?));
    let sources = with_extension("cu").map(source).collect::<Result<Vec<_>>>()?;
    fs::write(out.join("kernels.rs"), bindings::generate(&headers, &sources)?)?;
    thread::scope(|scope| {
        let jobs: Vec<_> = with_extension("cu").map(|source| scope.spawn(|| compile(source, &headers, &out))).collect();
        jobs.into_iter().try_for_each(|job| job.join().map_err(|_| "a compile job panicked")?)
    })
}

fn compile(source: &Path, headers: &str, out: &Path) -> Result<()> {
    let (text, name) = (fs::read_to_string(source)?, source.file_name().ok_or("no file name")?.display());
    let mut unit = String::from("#include \"common.cuh\"\n");
    // Headers go outside the types' namespaces; their guards make the file's own `#include` a no-op.
    text.lines().filter(|line| line.starts_with("#include")).try_for_each(|line| writeln!(unit, "{line}"))?;
    match bindings::types_of(&text) {
        Some(types) => types.split_whitespace().try_for_each(|t| {
            writeln!(unit, "namespace for_{t} {{\nusing T = {t};\nusing Wide = WideOf<T>;")?;
            writeln!(unit, "#define NAMED(name) name##_{t}\n#include \"{name}\"\n#undef NAMED\n}}")
        })?,
        None => writeln!(unit, "#define NAMED(name) name\n#include \"{name}\"")?,
    }

    // Cargo reruns this script for any change in the folder; only changed sources need nvcc.
    let output = |extension| out.join(name.to_string()).with_extension(extension);
    let nvcc = env::var("NVCC").unwrap_or_else(|_| "nvcc".into());
    let inputs = [&nvcc, ARCHITECTURE, &unit, headers, &text].concat();
    if fs::read_to_string(output("inputs")).is_ok_and(|last| last == inputs) {
        return Ok(());
    }
    fs::write(output("unit.cu"), unit)?;
    let done = Command::new(&nvcc)
        .args(["-ptx", "-std=c++17", "-lineinfo", "-Isrc/cuda", "-arch", ARCHITECTURE, "-o"])
        .args([output("ptx"), output("unit.cu")])
        .output()
        .map_err(|error| format!("the `cuda` feature needs nvcc on the PATH, but `{nvcc}` gave: {error}"))?;
    if !done.status.success() {
        eprintln!("{}", String::from_utf8_lossy(&done.stderr));
        return Err(format!("nvcc failed on {name}").into());
    }
    Ok(fs::write(output("inputs"), inputs)?)
}
