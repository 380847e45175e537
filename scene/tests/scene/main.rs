//! Tests through the public API, in one binary so that they link once.

mod damage;
mod extending;
mod fine_tuning;
mod formats;
mod las;
mod lasting;
mod networks;
mod outputs;
mod real_data;
mod segmenting;
mod support;
mod surveys;
mod text;
mod training;
