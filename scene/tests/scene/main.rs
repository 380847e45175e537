//! Tests through the public API, in one binary so that they link once.

mod damage;
mod formats;
mod lasting;
mod real_files;
mod segmenting;
mod support;
mod text;
mod training;
