//! `crashpoint new`: writes a project to start from.

mod exercises;
mod package_name;
mod project;
mod vendor;

pub(crate) use project::create_project;
